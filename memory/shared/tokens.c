#include "memory/shared/tokens.h"

#include "memory/shared/processes.h"

#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum {
  FIRST_TOKEN_COUNT = 1024,
  PROBES = 16,
  AUDIT_MILLISECONDS = 250,
  // One look can miss a descriptor that is moving between processes.
  GRACE_MILLISECONDS = 900,
};

static const uint64_t being_written = UINT64_MAX;

static ol_status grow_table(ol_store *store, uint32_t count) {
  if (count == OL_MAX_TOKENS)
    return ol_fail(OL_ERROR_MEMORY, "too many handles to shared memory were sent and not received");
  const uint32_t larger = count ? 2 * count : FIRST_TOKEN_COUNT;
  OL_TRY(ol_file_commit(&store->file, offsetof(ol_tables, tokens), larger * sizeof(ol_token)));
  atomic_compare_exchange_strong(&store->tables->token_count, &count, larger);
  return OL_OK;
}

// Probes at scattered places, so that the table grows only when most of it is in use.
static ol_status claim_entry(ol_store *store, ol_token_id *id) {
  ol_tables *tables = store->tables;
  for (;;) {
    const uint32_t count = tables->token_count;
    for (int probe = 0; count && probe < PROBES; probe++) {
      uint64_t none = 0;
      id->serial = ++tables->last_serial;
      id->index = (uint32_t)(id->serial * UINT64_C(0x9E3779B97F4A7C15) >> 32) % count;
      if (atomic_compare_exchange_strong(&tables->tokens[id->index].serial, &none, being_written))
        return OL_OK;
    }
    OL_TRY(grow_table(store, count));
  }
}

ol_status ol_token_create(ol_store *store, uint32_t segment, uint32_t block, uint64_t channel,
                          ol_token_id *id) {
  OL_TRY(claim_entry(store, id));
  ol_token *token = &store->tables->tokens[id->index];
  ol_block_states *states = &store->tables->block_states[segment];
  ol_store_release(&token->channel, channel);
  ol_store_release(&token->missed_at, 0);
  ol_store_release(&token->segment, segment);
  ol_store_release(&token->block, block);
  states->tokens[block]++;
  token->serial = id->serial;
  states->transfers++;
  return OL_OK;
}

bool ol_token_read(const ol_store *store, ol_token_id id, uint32_t *segment, uint32_t *block) {
  if (id.index >= store->tables->token_count || !id.serial) return false;
  const ol_token *token = &store->tables->tokens[id.index];
  *segment = token->segment;
  *block = token->block;
  return token->serial == id.serial;
}

bool ol_token_redeem(ol_store *store, ol_token_id id) {
  return atomic_compare_exchange_strong(&store->tables->tokens[id.index].serial, &id.serial, 0);
}

void ol_token_finish(ol_store *store, uint32_t segment, uint32_t block) {
  store->tables->block_states[segment].tokens[block]--;
}

typedef struct suspect {
  uint64_t channel; // first, for `compare_channels`
  ol_token_id id;
  bool is_open;
} suspect;

typedef struct audit {
  suspect *suspects; // sorted by channel
  size_t count, unseen;
} audit;

static int compare_channels(const void *left, const void *right) {
  const uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
  return (a > b) - (a < b);
}

// The links of pipes and sockets read "pipe:[inode]" and "socket:[inode]".
static bool notice_channel(void *context, int pid, int descriptor, const char *target) {
  (void)pid, (void)descriptor;
  audit *self = context;
  const char *bracket = strstr(target, ":[");
  if (!bracket) return false;
  const uint64_t channel = strtoull(bracket + 2, NULL, 10);
  suspect *found = bsearch(&channel, self->suspects, self->count, sizeof *found, compare_channels);
  if (!found || found->is_open) return false;
  while (found > self->suspects && found[-1].channel == channel) found--;
  for (; found < self->suspects + self->count && found->channel == channel; found++) {
    found->is_open = true;
    self->unseen--;
  }
  return self->unseen == 0;
}

// Members come first, as the likely holders. False if one of them can't be looked into.
static bool look_for_channels(const ol_tables *tables, audit *self) {
  for (uint32_t slot = OL_NOBODY + 1; self->unseen && slot <= tables->last_member; slot++) {
    const int pid = tables->pids[slot];
    if (pid && ol_search_process(pid, notice_channel, self) == OL_SEARCH_BLIND) return false;
  }
  return !self->unseen || ol_search_all_processes(notice_channel, self) != OL_SEARCH_BLIND;
}

// Only tokens that were there at the last audit, so that a brisk stream causes no search.
static audit list_suspects(ol_tables *tables) {
  const uint64_t newest = atomic_exchange(&tables->audited_serial, tables->last_serial);
  const uint32_t count = tables->token_count;
  audit self = {count ? malloc(count * sizeof(suspect)) : NULL};
  for (uint32_t index = 0; self.suspects && index < count; index++) {
    const uint64_t serial = tables->tokens[index].serial, channel = tables->tokens[index].channel;
    if (serial && serial <= newest && channel)
      self.suspects[self.count++] = (suspect){channel, {serial, index}};
  }
  if (self.count) qsort(self.suspects, self.count, sizeof(suspect), compare_channels);
  self.unseen = self.count;
  return self;
}

static void judge(ol_store *store, const suspect *accused, uint64_t now) {
  ol_token *token = &store->tables->tokens[accused->id.index];
  uint32_t segment = 0, block = 0;
  if (!ol_token_read(store, accused->id, &segment, &block)) return;
  const uint64_t missed_at = token->missed_at;
  if (accused->is_open || !missed_at)
    token->missed_at = accused->is_open ? 0 : now;
  else if (now >= missed_at + GRACE_MILLISECONDS && ol_token_redeem(store, accused->id))
    ol_token_finish(store, segment, block);
}

void ol_tokens_audit(ol_store *store) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  const uint64_t now = (uint64_t)time.tv_sec * 1000 + (uint64_t)time.tv_nsec / 1000000;
  // One member at a time does it for all.
  uint64_t last = store->tables->audited_at;
  if (now < last + AUDIT_MILLISECONDS ||
      !atomic_compare_exchange_strong(&store->tables->audited_at, &last, now))
    return;
  audit self = list_suspects(store->tables);
  if (look_for_channels(store->tables, &self))
    for (size_t i = 0; i < self.count; i++) judge(store, &self.suspects[i], now);
  free(self.suspects);
}
