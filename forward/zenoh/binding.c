#include "binding.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "_cgo_export.h"

// One sample in the types that Zenoh takes. Absent parts are NULL.
typedef struct {
  z_view_keyexpr_t key;
  z_owned_bytes_t payload, attachment_storage;
  z_owned_encoding_t encoding_storage;
  z_moved_bytes_t *attachment;
  z_moved_encoding_t *encoding;
} parts;

static void view_key(z_view_keyexpr_t *key, const sluice_sample *sample, const uint8_t *data) {
  z_view_keyexpr_from_substr_unchecked(key, (const char *)data + sample->key.offset, sample->key.length);
}

// stamp returns a sample's timestamp, or NULL. zenoh-c cannot make one from a time and an id, so
// it is written as the library holds it: 8 bytes of time and 16 of id, in the order that it reads them.
static z_timestamp_t *stamp(z_timestamp_t *storage, const sluice_sample *sample, const uint8_t *data) {
  if (sample->timestamp.length == 0) return NULL;
  _Static_assert(sizeof *storage == 24, "a timestamp has another layout");
  *storage = (z_timestamp_t){{1}};
  bool time_first = z_timestamp_ntp64_time(storage) == 1;
  memcpy(storage->_0 + (time_first ? 0 : 16), data + sample->timestamp.offset, 8);
  memcpy(storage->_0 + (time_first ? 8 : 0), data + sample->timestamp.offset + 8, 8);
  return storage;
}

static void fill(parts *p, const sluice_sample *sample, const uint8_t *data, const uint8_t *borrowed, bool lend) {
  view_key(&p->key, sample, data);
  if (sample->payload.length == 0) {
    z_bytes_empty(&p->payload);
  } else {
    const uint8_t *payload = (sample->flags & SLUICE_BORROWED ? borrowed : data) + sample->payload.offset;
    if (lend) {
      z_bytes_from_static_buf(&p->payload, (uint8_t *)payload, sample->payload.length);
    } else {
      z_bytes_copy_from_buf(&p->payload, payload, sample->payload.length);
    }
  }
  p->attachment = NULL;
  p->encoding = NULL;
  if (sample->attachment.length > 0) {
    z_bytes_copy_from_buf(&p->attachment_storage, data + sample->attachment.offset, sample->attachment.length);
    p->attachment = z_move(p->attachment_storage);
  }
  if (sample->encoding.length > 0 &&
      z_encoding_from_substr(&p->encoding_storage, (const char *)data + sample->encoding.offset, sample->encoding.length) == Z_OK) {
    p->encoding = z_move(p->encoding_storage);
  }
}

static int64_t milliseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

int sluice_put(const z_loaned_session_t *session, const sluice_sample *samples, size_t count,
               const uint8_t *data, const uint8_t *borrowed, sluice_manner manner, const uint32_t *stop) {
  z_put_options_t put;
  z_put_options_default(&put);
  z_delete_options_t delete;
  z_delete_options_default(&delete);
  put.congestion_control = delete.congestion_control = manner.reliable ? Z_CONGESTION_CONTROL_BLOCK : Z_CONGESTION_CONTROL_DROP;
  put.priority = delete.priority = manner.high ? Z_PRIORITY_INTERACTIVE_HIGH : Z_PRIORITY_DATA;
  if (manner.remote) put.allowed_destination = delete.allowed_destination = Z_LOCALITY_REMOTE;
  put.is_express = delete.is_express = manner.express;

  int64_t before = milliseconds();
  for (const sluice_sample *sample = samples; sample < samples + count; sample++) {
    // A session reconnects by itself. Going on after a gap would put messages out of order.
    if (__atomic_load_n(stop, __ATOMIC_ACQUIRE)) return SLUICE_STOPPED;
    parts p;
    z_result_t result;
    z_timestamp_t time;
    put.timestamp = delete.timestamp = stamp(&time, sample, data);
    if (sample->flags & SLUICE_DELETE) {
      view_key(&p.key, sample, data);
      result = z_delete(session, z_loan(p.key), &delete);
    } else {
      fill(&p, sample, data, borrowed, manner.lend);
      put.attachment = p.attachment;
      put.encoding = p.encoding;
      result = z_put(session, z_loan(p.key), z_move(p.payload), &put);
    }
    if (result != Z_OK) return result;
    // A put that times out is dropped and still returns Z_OK.
    int64_t after = milliseconds();
    if (after - before >= manner.slow_ms) return SLUICE_SLOW;
    before = after;
  }
  return Z_OK;
}

int sluice_reply(const z_owned_query_t *query, const sluice_sample *sample, const uint8_t *data, const uint8_t *borrowed) {
  parts p;
  fill(&p, sample, data, borrowed, false);
  z_query_reply_options_t options;
  z_query_reply_options_default(&options);
  options.attachment = p.attachment;
  options.encoding = p.encoding;
  z_timestamp_t time;
  options.timestamp = stamp(&time, sample, data);
  return z_query_reply(z_query_loan(query), z_loan(p.key), z_move(p.payload), &options);
}

// Rust gives an empty slice the address 1. Go ends the process if it finds that on a stack which it moves.
static sluice_view view(const void *data, size_t length) { return (sluice_view){length > 0 ? data : "", length}; }

static sluice_view view_string(const z_loaned_string_t *s) { return view(z_string_data(s), z_string_len(s)); }

sluice_view sluice_view_keyexpr(const z_loaned_keyexpr_t *key) {
  z_view_string_t s;
  z_keyexpr_as_view_string(key, &s);
  return view_string(z_loan(s));
}

static sluice_view copy_bytes(const z_loaned_bytes_t *bytes, z_owned_slice_t *storage) {
  z_bytes_to_slice(bytes, storage);
  return view(z_slice_data(z_loan(*storage)), z_slice_len(z_loan(*storage)));
}

static void pass_sample(const z_loaned_sample_t *sample, void *handle) {
  z_owned_slice_t payload, attachment;
  z_owned_string_t encoding;
  z_encoding_to_string(z_sample_encoding(sample), &encoding);
  z_internal_null(&attachment);
  sluice_received received = {
      .key = sluice_view_keyexpr(z_sample_keyexpr(sample)),
      .encoding = view_string(z_loan(encoding)),
      .payload = copy_bytes(z_sample_payload(sample), &payload),
      .deleted = z_sample_kind(sample) == Z_SAMPLE_KIND_DELETE,
  };
  if (z_sample_timestamp(sample)) received.time = z_timestamp_ntp64_time(z_sample_timestamp(sample));
  if (z_sample_attachment(sample)) received.attachment = copy_bytes(z_sample_attachment(sample), &attachment);
  sluiceOnSample((uintptr_t)handle, &received);
  z_drop(z_move(payload));
  z_drop(z_move(attachment));
  z_drop(z_move(encoding));
}

static void on_sample(z_loaned_sample_t *sample, void *handle) { pass_sample(sample, handle); }

static void on_reply(z_loaned_reply_t *reply, void *handle) {
  if (z_reply_is_ok(reply)) {
    pass_sample(z_reply_ok(reply), handle);
    return;
  }
  z_owned_slice_t payload;
  sluice_received received = {.payload = copy_bytes(z_reply_err_payload(z_reply_err(reply)), &payload), .failed = true};
  sluiceOnSample((uintptr_t)handle, &received);
  z_drop(z_move(payload));
}

static void on_query(z_loaned_query_t *query, void *handle) {
  z_owned_query_t *kept = malloc(sizeof *kept);
  z_query_clone(kept, query);
  sluiceOnQuery((uintptr_t)handle, kept);
}

static void on_drop(void *handle) { sluiceOnDrop((uintptr_t)handle); }

// parse reads a key expression. If it cannot, no closure will ever drop the handle, so it does.
static bool parse(z_view_keyexpr_t *parsed, const char *key, uintptr_t handle) {
  if (z_view_keyexpr_from_str(parsed, key) == Z_OK) return true;
  if (handle) sluiceOnDrop(handle);
  return false;
}

int sluice_subscribe(const z_loaned_session_t *session, const char *key, int kind, uintptr_t handle) {
  z_view_keyexpr_t parsed;
  if (!parse(&parsed, key, handle)) return Z_EINVAL;
  z_owned_closure_sample_t closure;
  z_closure_sample(&closure, on_sample, on_drop, (void *)handle);
  if (kind == SLUICE_TOKENS) {
    z_liveliness_subscriber_options_t options = {.history = true};
    return z_liveliness_declare_background_subscriber(session, z_loan(parsed), z_move(closure), &options);
  }
  if (kind == SLUICE_HISTORY) {  // as rmw_zenoh sets up a transient-local subscription
    ze_advanced_subscriber_options_t options;
    ze_advanced_subscriber_options_default(&options);
    ze_advanced_subscriber_history_options_default(&options.history);
    options.history.detect_late_publishers = true;
    options.history.max_samples = 1;
    options.subscriber_detection = true;
    return ze_declare_background_advanced_subscriber(session, z_loan(parsed), z_move(closure), &options);
  }
  return z_declare_background_subscriber(session, z_loan(parsed), z_move(closure), NULL);
}

static void on_marker(z_loaned_sample_t *sample, void *context) {
  sluice_echo *echo = context;
  uint64_t marker;
  z_bytes_reader_t reader = z_bytes_get_reader(z_sample_payload(sample));
  if (z_bytes_reader_read(&reader, (uint8_t *)&marker, sizeof marker) != sizeof marker) return;
  __atomic_store_n(&echo->marker, marker, __ATOMIC_RELEASE);
  if (marker & 1 && write(echo->wake, "", 1) < 0) return;  // a full pipe wakes its reader anyway
}

static void close_pipe(void *echo) { close(((sluice_echo *)echo)->wake); }

int sluice_witness(const z_loaned_session_t *session, const char *key, sluice_echo *echo) {
  z_owned_closure_sample_t closure;
  z_closure_sample(&closure, on_marker, close_pipe, echo);
  z_view_keyexpr_t parsed;
  z_view_keyexpr_from_str_unchecked(&parsed, key);
  return z_declare_background_subscriber(session, z_loan(parsed), z_move(closure), NULL);
}

static void on_counted(z_loaned_sample_t *sample, void *count) { __atomic_fetch_add((uint64_t *)count, 1, __ATOMIC_RELAXED); }

int sluice_count(const z_loaned_session_t *session, const char *key, uint64_t *count) {
  z_view_keyexpr_t parsed;
  if (!parse(&parsed, key, 0)) return Z_EINVAL;
  z_owned_closure_sample_t closure;
  z_closure_sample(&closure, on_counted, NULL, count);
  return z_declare_background_subscriber(session, z_loan(parsed), z_move(closure), NULL);
}

int sluice_get(const z_loaned_session_t *session, const char *key, const sluice_sample *query, const uint8_t *data, const uint8_t *borrowed, bool high,
               uint64_t timeout_ms, uintptr_t handle) {
  z_view_keyexpr_t parsed;
  if (!parse(&parsed, key, handle)) return Z_EINVAL;
  z_owned_closure_reply_t closure;
  z_closure_reply(&closure, on_reply, on_drop, (void *)handle);
  z_get_options_t options;
  z_get_options_default(&options);
  options.timeout_ms = timeout_ms;
  options.consolidation = z_query_consolidation_none();  // each reply, as it comes
  options.is_express = true;
  if (high) options.priority = Z_PRIORITY_INTERACTIVE_HIGH;
  z_owned_bytes_t payload, attachment;
  z_owned_encoding_t encoding;
  if (query->payload.length > 0) {
    z_bytes_copy_from_buf(&payload, borrowed + query->payload.offset, query->payload.length);
    options.payload = z_move(payload);
  }
  if (query->attachment.length > 0) {
    z_bytes_copy_from_buf(&attachment, data + query->attachment.offset, query->attachment.length);
    options.attachment = z_move(attachment);
  }
  if (query->encoding.length > 0 && z_encoding_from_substr(&encoding, (const char *)data + query->encoding.offset, query->encoding.length) == Z_OK) {
    options.encoding = z_move(encoding);
  }
  // A storage that is complete for the key would otherwise be the only one to get a command.
  if (options.payload || options.attachment) options.target = Z_QUERY_TARGET_ALL;
  return z_get(session, z_loan(parsed), "", z_move(closure), &options);
}

int sluice_serve(const z_loaned_session_t *session, const char *key, z_owned_queryable_t *queryable, uintptr_t handle) {
  z_view_keyexpr_t parsed;
  if (!parse(&parsed, key, handle)) return Z_EINVAL;
  z_owned_closure_query_t closure;
  z_closure_query(&closure, on_query, on_drop, (void *)handle);
  return z_declare_queryable(session, queryable, z_loan(parsed), z_move(closure), NULL);
}

int sluice_announce(const z_loaned_session_t *session, const char *key, z_owned_liveliness_token_t *token) {
  z_view_keyexpr_t parsed;
  if (!parse(&parsed, key, 0)) return Z_EINVAL;
  return z_liveliness_declare_token(session, token, z_loan(parsed), NULL);
}

typedef struct { z_id_t id; bool found; } found_id;

static void on_id(const z_id_t *id, void *result) { *(found_id *)result = (found_id){*id, true}; }

bool sluice_router(const z_loaned_session_t *session, z_id_t *id) {
  found_id result = {0};
  z_owned_closure_zid_t closure;
  z_closure_zid(&closure, on_id, NULL, &result);
  z_info_routers_zid(session, z_move(closure));
  *id = result.id;
  return result.found;
}

bool sluice_intersects(const char *a, size_t a_length, const char *b, size_t b_length) {
  z_view_keyexpr_t left, right;
  return z_view_keyexpr_from_substr(&left, a, a_length) == Z_OK && z_view_keyexpr_from_substr(&right, b, b_length) == Z_OK &&
         z_keyexpr_intersects(z_loan(left), z_loan(right));
}

sluice_view sluice_query_key(const z_owned_query_t *query) { return sluice_view_keyexpr(z_query_keyexpr(z_query_loan(query))); }

// The view has no data if the query has no payload. Storage is to be dropped in either case.
sluice_view sluice_query_payload(const z_owned_query_t *query, z_owned_slice_t *storage) {
  const z_loaned_bytes_t *payload = z_query_payload(z_query_loan(query));
  z_internal_null(storage);
  return payload ? copy_bytes(payload, storage) : (sluice_view){0};
}

sluice_view sluice_last_error(void) {
  z_view_string_t text;
  zc_get_last_error(&text);
  return view_string(z_loan(text));
}
