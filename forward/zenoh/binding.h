// The few calls that are cheaper, or only possible, on the C side.
#pragma once
#include <zenoh.h>

// These mirror mesh.Span and mesh.Sample.
typedef struct { uint32_t offset, length; } sluice_span;
typedef struct { sluice_span key, encoding, attachment, payload, timestamp; uint32_t flags; } sluice_sample;
enum { SLUICE_BORROWED = 1, SLUICE_DELETE = 2 };

typedef struct { const uint8_t *data; size_t length; } sluice_view;
typedef struct { sluice_view key, encoding, attachment, payload; uint64_t time; bool deleted, failed; } sluice_received;

// The last marker that came back. The callback writes to wake for one whose lowest bit is set.
typedef struct { uint64_t marker; int wake; } sluice_echo;

typedef struct { bool reliable, high, express, lend, remote; int64_t slow_ms; } sluice_manner;
enum { SLUICE_STOPPED = 1, SLUICE_SLOW = 2 };
enum { SLUICE_SAMPLES, SLUICE_HISTORY, SLUICE_TOKENS };

int sluice_put(const z_loaned_session_t *session, const sluice_sample *samples, size_t count,
               const uint8_t *data, const uint8_t *borrowed, sluice_manner manner, const uint32_t *stop);
int sluice_reply(const z_owned_query_t *query, const sluice_sample *sample, const uint8_t *data, const uint8_t *borrowed);

// Each handle is a cgo.Handle, which is deleted when Zenoh lets go of the callback.
int sluice_subscribe(const z_loaned_session_t *session, const char *key, int kind, uintptr_t handle);
int sluice_witness(const z_loaned_session_t *session, const char *key, sluice_echo *echo);
int sluice_count(const z_loaned_session_t *session, const char *key, uint64_t *count);
int sluice_get(const z_loaned_session_t *session, const char *key, const sluice_sample *query, const uint8_t *data, const uint8_t *borrowed, bool high,
               uint64_t timeout_ms, uintptr_t handle);
int sluice_serve(const z_loaned_session_t *session, const char *key, z_owned_queryable_t *queryable, uintptr_t handle);
int sluice_announce(const z_loaned_session_t *session, const char *key, z_owned_liveliness_token_t *token);

bool sluice_router(const z_loaned_session_t *session, z_id_t *id);
bool sluice_intersects(const char *a, size_t a_length, const char *b, size_t b_length);
sluice_view sluice_view_keyexpr(const z_loaned_keyexpr_t *key);
sluice_view sluice_query_key(const z_owned_query_t *query);
sluice_view sluice_query_payload(const z_owned_query_t *query, z_owned_slice_t *storage);
sluice_view sluice_last_error(void);
