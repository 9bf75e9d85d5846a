#include "memory/shared/tokens.h"

#include <stddef.h>

enum { FIRST_TOKEN_COUNT = 1024, PROBES = 16 };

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
static ol_status claim_row(ol_store *store, ol_token_id *id) {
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

ol_status ol_token_create(ol_store *store, uint32_t segment, uint32_t block, bool ends_with_sender,
                          ol_token_id *id) {
  OL_TRY(claim_row(store, id));
  ol_token *token = &store->tables->tokens[id->index];
  ol_block_states *states = &store->tables->block_states[segment];
  ol_store_release(&token->sender, ends_with_sender ? (uint32_t)store->self.slot : OL_NOBODY);
  ol_store_release(&token->segment, segment);
  ol_store_release(&token->block, block);
  states->tokens[block]++;
  token->serial = id->serial;
  states->transfers++;
  return OL_OK;
}

bool ol_token_read(const ol_store *store, ol_token_id id, uint32_t *segment, uint32_t *block) {
  if (id.index >= store->tables->token_count || !id.serial || id.serial == being_written)
    return false;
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

void ol_tokens_cancel(ol_store *store, int slot) {
  for (uint32_t index = 0; index < store->tables->token_count; index++) {
    const ol_token *token = &store->tables->tokens[index];
    const ol_token_id id = {token->serial, index};
    uint32_t segment = 0, block = 0;
    if (token->sender == (uint32_t)slot && ol_token_read(store, id, &segment, &block) &&
        ol_token_redeem(store, id))
      ol_token_finish(store, segment, block);
  }
}
