#include "inbox.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

// Zenoh's thread waits while the inbox holds FULL bytes, which slows the router. It waits no
// longer than PATIENCE_S, since the router's other clients would suffer. What comes then is only counted.
enum { FULL = 256 << 10, PATIENCE_S = 1 };
// The socket gathers up to ENOUGH bytes. What it then holds is waited for for at most DRAIN_US.
enum { ENOUGH = 32 << 10, DRAIN_US = 1000 };

typedef struct {
  uint8_t *data;
  size_t used, capacity;
} buffer;

struct sluice_inbox {
  pthread_mutex_t mutex;
  pthread_cond_t filled, emptied;
  buffer filling, taken;
  size_t max_payload;
  uint64_t overflow;
  int socket;
  bool waiting, draining, stuck, closed;
  uint64_t holders;  // atomic
  // Changes is atomic, and odd while a declaration is being withdrawn. No two inboxes share a
  // value, since one may get the address of an earlier one, which some thread's run still names.
  uint64_t changes;
};

// A source is one declaration.
typedef struct {
  sluice_inbox *inbox;
} source;

sluice_inbox *sluice_inbox_open(size_t max_payload, int socket) {
  sluice_inbox *inbox = calloc(1, sizeof *inbox);
  pthread_condattr_t monotonic;
  pthread_condattr_init(&monotonic);
  pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
  pthread_mutex_init(&inbox->mutex, NULL);
  pthread_cond_init(&inbox->filled, &monotonic);
  pthread_cond_init(&inbox->emptied, &monotonic);
  inbox->max_payload = max_payload;
  inbox->socket = socket;
  inbox->holders = 1;
  static uint64_t opened;
  inbox->changes = __atomic_add_fetch(&opened, 1, __ATOMIC_RELAXED) << 32;
  return inbox;
}

void sluice_inbox_close(sluice_inbox *inbox) {
  pthread_mutex_lock(&inbox->mutex);
  inbox->closed = true;
  pthread_cond_broadcast(&inbox->filled);
  pthread_cond_broadcast(&inbox->emptied);
  pthread_mutex_unlock(&inbox->mutex);
}

void sluice_inbox_drop(sluice_inbox *inbox) {
  if (__atomic_sub_fetch(&inbox->holders, 1, __ATOMIC_ACQ_REL) > 0) return;
  if (inbox->socket >= 0) close(inbox->socket);
  free(inbox->filling.data);
  free(inbox->taken.data);
  free(inbox);
}

void sluice_inbox_changing(sluice_inbox *inbox) { __atomic_add_fetch(&inbox->changes, 1, __ATOMIC_ACQ_REL); }

static struct timespec after(long microseconds) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  long nanoseconds = t.tv_nsec + 1000 * microseconds;
  return (struct timespec){t.tv_sec + nanoseconds / 1000000000, nanoseconds % 1000000000};
}

static bool unread(int socket) {
  int bytes = 0;
  return socket >= 0 && ioctl(socket, FIONREAD, &bytes) == 0 && bytes > 0;
}

// set_low_water says how many bytes have to be there before the kernel wakes Zenoh. Lowering it wakes Zenoh for those that are.
static void set_low_water(int socket, int bytes) {
  if (socket >= 0) setsockopt(socket, SOL_SOCKET, SO_RCVLOWAT, &bytes, sizeof bytes);
}

// gather sleeps, and returns with the mutex held once Zenoh has passed on what came meanwhile.
static void gather(sluice_inbox *inbox, uint32_t microseconds) {
  set_low_water(inbox->socket, ENOUGH);
  usleep(microseconds);
  pthread_mutex_lock(&inbox->mutex);
  inbox->draining = unread(inbox->socket);
  pthread_mutex_unlock(&inbox->mutex);
  set_low_water(inbox->socket, 1);
  struct timespec limit = after(DRAIN_US);
  pthread_mutex_lock(&inbox->mutex);
  while (inbox->draining && pthread_cond_timedwait(&inbox->filled, &inbox->mutex, &limit) == 0) continue;
  inbox->draining = false;
}

sluice_view sluice_inbox_take(sluice_inbox *inbox, uint32_t gather_us, uint64_t *overflow) {
  if (inbox->taken.capacity > 4 * FULL) {  // a large payload has grown it
    free(inbox->taken.data);
    inbox->taken = (buffer){0};
  }
  if (gather_us > 0) gather(inbox, gather_us);
  else pthread_mutex_lock(&inbox->mutex);
  for (inbox->waiting = true; inbox->filling.used == 0 && !inbox->closed; inbox->waiting = true) pthread_cond_wait(&inbox->filled, &inbox->mutex);
  buffer full = inbox->filling;
  inbox->filling = (buffer){inbox->taken.data, 0, inbox->taken.capacity};
  inbox->taken = full;
  *overflow = inbox->overflow;
  inbox->overflow = 0;
  inbox->waiting = inbox->stuck = false;
  pthread_cond_broadcast(&inbox->emptied);
  pthread_mutex_unlock(&inbox->mutex);
  return (sluice_view){full.data, full.used};
}

// A run is the arrivals on one key that a thread has passed on in a row.
typedef struct {
  const source *first;
  uint64_t key, changes;
} run;

// further_copy reports whether a callback only repeats another declaration's. Zenoh calls those that match
// one after another, on one thread. So within a run, the declaration that came first stands for all.
static bool further_copy(run *last, const source *from, sluice_view key) {
  uint64_t digest = (uintptr_t)from->inbox, changes = __atomic_load_n(&from->inbox->changes, __ATOMIC_ACQUIRE);
  for (size_t i = 0; i < key.length; i++) digest = (digest ^ key.data[i]) * 0x100000001B3;
  if (last->key == digest && last->changes == changes && changes % 2 == 0) return last->first != from;
  *last = (run){from, digest, changes};
  return false;
}

// The embedded router has all inboxes on one session, and so their callbacks alternate.
static run *run_of(run runs[static 4], const sluice_inbox *inbox, const sluice_inbox *owners[static 4]) {
  int at = 0;
  while (at < 3 && owners[at] != inbox) at++;
  if (owners[at] != inbox) {
    memmove(runs + 1, runs, 3 * sizeof *runs);
    memmove(owners + 1, owners, 3 * sizeof *owners);
    at = 0;
    owners[0] = inbox;
    runs[0] = (run){0};
  }
  return runs + at;
}

// reserve returns room for an arrival with the mutex held, or NULL.
static uint8_t *reserve(sluice_inbox *inbox, size_t size) {
  buffer *b = &inbox->filling;
  pthread_mutex_lock(&inbox->mutex);
  if (b->used >= FULL) {
    struct timespec limit = after(PATIENCE_S * 1000000);
    while (b->used >= FULL && !inbox->closed && !inbox->stuck) inbox->stuck = pthread_cond_timedwait(&inbox->emptied, &inbox->mutex, &limit) != 0 && b->used >= FULL;
  }
  if (inbox->closed || b->used >= FULL) {
    inbox->overflow++;
    pthread_mutex_unlock(&inbox->mutex);
    return NULL;
  }
  if (b->used + size > b->capacity) {
    b->capacity = b->used + size + FULL;
    b->data = realloc(b->data, b->capacity);
  }
  b->used += size;
  return b->data + b->used - size;
}

static uint8_t *copy_in(uint8_t *to, const z_loaned_bytes_t *bytes, size_t length) {
  if (length == 0) return to;
  z_bytes_reader_t reader = z_bytes_get_reader(bytes);
  return to + z_bytes_reader_read(&reader, to, length);
}

// add reports whether the inbox has taken an arrival, whose lengths it fills in. The parts from encoding on may be NULL.
static bool add(sluice_inbox *inbox, sluice_arrival arrival, sluice_view key, const z_loaned_encoding_t *encoding,
                const z_loaned_bytes_t *attachment, const z_loaned_bytes_t *payload) {
  z_owned_string_t name;
  z_internal_null(&name);
  if (encoding && !z_encoding_equals(encoding, z_encoding_zenoh_bytes())) {
    z_encoding_to_string(encoding, &name);
    arrival.encoding = z_string_len(z_loan(name));
  }
  size_t attached = attachment ? z_bytes_len(attachment) : 0, size = payload ? z_bytes_len(payload) : 0;
  bool fits = size <= inbox->max_payload && attached <= inbox->max_payload;
  arrival.key = key.length;
  arrival.attachment = attached <= inbox->max_payload ? attached : 0;  // a ROS client needs it in the refusal
  arrival.payload = fits ? size : 0;
  arrival.size = fits || size > attached ? size : attached;

  uint8_t *to = reserve(inbox, (sizeof arrival + arrival.key + arrival.encoding + arrival.attachment + arrival.payload + 7) & ~(size_t)7);
  if (to) {
    memcpy(to, &arrival, sizeof arrival);
    memcpy(to += sizeof arrival, key.data, arrival.key);
    to += arrival.key;
    if (arrival.encoding > 0) memcpy(to, z_string_data(z_loan(name)), arrival.encoding);
    copy_in(copy_in(to + arrival.encoding, attachment, arrival.attachment), payload, arrival.payload);
    bool wake = inbox->waiting || (inbox->draining && !unread(inbox->socket));
    if (wake) inbox->waiting = inbox->draining = false;
    pthread_mutex_unlock(&inbox->mutex);
    if (wake) pthread_cond_signal(&inbox->filled);
  }
  if (arrival.encoding > 0) z_drop(z_move(name));
  return to != NULL;
}

static void on_sample(z_loaned_sample_t *sample, void *context) {
  static __thread run runs[4];
  static __thread const sluice_inbox *owners[4];
  const source *from = context;
  sluice_view key = sluice_view_keyexpr(z_sample_keyexpr(sample));
  if (further_copy(run_of(runs, from->inbox, owners), from, key)) return;
  sluice_arrival arrival = {.deleted = z_sample_kind(sample) == Z_SAMPLE_KIND_DELETE};
  const z_timestamp_t *time = z_sample_timestamp(sample);
  if (time) {
    arrival.time = z_timestamp_ntp64_time(time);
    memcpy(&arrival.clock, z_timestamp_id(time).id, sizeof arrival.clock);
  }
  add(from->inbox, arrival, key, z_sample_encoding(sample), z_sample_attachment(sample), z_sample_payload(sample));
}

// let_go empties some bytes. zenoh-c has no call for that on a loan, which is the owned value under another name.
static void let_go(z_loaned_bytes_t *bytes) {
  _Static_assert(sizeof(z_loaned_bytes_t) == sizeof(z_owned_bytes_t), "a loan is the owned value");
  if (!bytes) return;
  z_bytes_drop(z_bytes_move((z_owned_bytes_t *)bytes));
  z_bytes_empty((z_owned_bytes_t *)bytes);
}

static void on_query(z_loaned_query_t *query, void *context) {
  static __thread run runs[4];
  static __thread const sluice_inbox *owners[4];
  const source *from = context;
  sluice_view key = sluice_view_keyexpr(z_query_keyexpr(query));
  const z_loaned_bytes_t *payload = z_query_payload(query), *attachment = z_query_attachment(query);
  if (further_copy(run_of(runs, from->inbox, owners), from, key) || (!payload && !attachment)) return;
  z_owned_query_t *kept = malloc(sizeof *kept);
  z_query_clone(kept, query);
  // They would keep a whole receive buffer for as long as the call waits.
  let_go(z_query_payload_mut(z_query_loan_mut(kept)));
  let_go(z_query_attachment_mut(z_query_loan_mut(kept)));
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  sluice_arrival head = {.query = kept, .came = now.tv_sec * INT64_C(1000000000) + now.tv_nsec};
  if (add(from->inbox, head, key, z_query_encoding(query), attachment, payload)) return;
  sluice_fail(kept, "Sluice cannot take more now: see its health");
  z_drop(z_move(*kept));
  free(kept);
}

static source *new_source(sluice_inbox *inbox) {
  source *from = malloc(sizeof *from);
  from->inbox = inbox;
  __atomic_add_fetch(&inbox->holders, 1, __ATOMIC_ACQ_REL);
  return from;
}

static void drop_source(void *from) {
  sluice_inbox_drop(((source *)from)->inbox);
  free(from);
}

// drop_declaration ends any run that its last callback began after it was withdrawn.
static void drop_declaration(void *from) {
  __atomic_add_fetch(&((source *)from)->inbox->changes, 2, __ATOMIC_ACQ_REL);
  drop_source(from);
}

int sluice_inbox_subscribe(const z_loaned_session_t *session, const char *key, sluice_inbox *inbox, z_owned_subscriber_t *subscriber) {
  z_view_keyexpr_t parsed;
  if (z_view_keyexpr_from_str(&parsed, key) != Z_OK) return Z_EINVAL;
  z_owned_closure_sample_t closure;
  z_closure_sample(&closure, on_sample, drop_declaration, new_source(inbox));
  return z_declare_subscriber(session, subscriber, z_loan(parsed), z_move(closure), NULL);
}

int sluice_inbox_serve(const z_loaned_session_t *session, const char *key, sluice_inbox *inbox, bool complete, z_owned_queryable_t *queryable) {
  z_view_keyexpr_t parsed;
  if (z_view_keyexpr_from_str(&parsed, key) != Z_OK) return Z_EINVAL;
  z_owned_closure_query_t closure;
  z_closure_query(&closure, on_query, drop_declaration, new_source(inbox));
  z_queryable_options_t options;
  z_queryable_options_default(&options);
  options.complete = complete;
  return z_declare_queryable(session, queryable, z_loan(parsed), z_move(closure), &options);
}

static void on_stored(z_loaned_reply_t *reply, void *context) {
  if (!z_reply_is_ok(reply)) return;
  const z_loaned_sample_t *sample = z_reply_ok(reply);
  sluice_arrival arrival = {.stored = true, .deleted = z_sample_kind(sample) == Z_SAMPLE_KIND_DELETE};
  add(((source *)context)->inbox, arrival, sluice_view_keyexpr(z_sample_keyexpr(sample)), z_sample_encoding(sample), z_sample_attachment(sample), z_sample_payload(sample));
}

int sluice_inbox_fetch(const z_loaned_session_t *session, const char *key, const char *parameters, sluice_inbox *inbox) {
  z_view_keyexpr_t parsed;
  if (z_view_keyexpr_from_str(&parsed, key) != Z_OK) return Z_EINVAL;
  z_owned_closure_reply_t closure;
  z_closure_reply(&closure, on_stored, drop_source, new_source(inbox));
  z_get_options_t options;
  z_get_options_default(&options);
  options.target = Z_QUERY_TARGET_ALL;
  options.consolidation = z_query_consolidation_none();
  return z_get(session, z_loan(parsed), parameters, z_move(closure), &options);
}

int sluice_fail(const z_owned_query_t *query, const char *reason) {
  z_owned_bytes_t payload;
  z_owned_encoding_t text;
  z_bytes_copy_from_str(&payload, reason);
  z_encoding_clone(&text, z_encoding_text_plain());
  z_query_reply_err_options_t options = {.encoding = z_move(text)};
  return z_query_reply_err(z_query_loan(query), z_move(payload), &options);
}
