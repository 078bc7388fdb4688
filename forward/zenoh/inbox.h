// An inbox gathers samples and queries from Zenoh's threads, so that Go takes many with one call and one wake-up.
#pragma once
#include "binding.h"

typedef struct sluice_inbox sluice_inbox;

// An arrival is followed by its key, encoding, attachment and payload, and then by padding to 8 bytes.
typedef struct {
  uint32_t key, encoding, attachment, payload;
  uint32_t size;  // of the payload, also where that is left out
  bool deleted, stored;
  uint64_t time, clock;    // of its timestamp, or zero
  z_owned_query_t *query;  // NULL for a sample
  int64_t came;            // when a query did, in Unix nanoseconds
} sluice_arrival;

// The inbox takes over socket, which is a descriptor for its session's connection, or negative.
sluice_inbox *sluice_inbox_open(size_t max_payload, int socket);
// Close ends the wait in take, and drop lets go of the inbox once nothing takes from it.
void sluice_inbox_close(sluice_inbox *inbox);
void sluice_inbox_drop(sluice_inbox *inbox);

// Take sleeps for gather_us, and then waits for an arrival. What it returns lasts until the next call. It is empty once the inbox is closed.
sluice_view sluice_inbox_take(sluice_inbox *inbox, uint32_t gather_us, uint64_t *overflow);

int sluice_inbox_subscribe(const z_loaned_session_t *session, const char *key, sluice_inbox *inbox, z_owned_subscriber_t *subscriber);
int sluice_inbox_serve(const z_loaned_session_t *session, const char *key, sluice_inbox *inbox, bool complete, z_owned_queryable_t *queryable);
int sluice_inbox_fetch(const z_loaned_session_t *session, const char *key, const char *parameters, sluice_inbox *inbox);
// A declaration is withdrawn between two calls of this.
void sluice_inbox_changing(sluice_inbox *inbox);

int sluice_fail(const z_owned_query_t *query, const char *reason);
