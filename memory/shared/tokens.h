// Transfer tokens keep a block busy while a handle to it travels, by default whatever becomes of
// the sender. Calls need the shared source's lock.
#pragma once

#include "memory/shared/store.h"

typedef struct ol_token_id {
  uint64_t serial;
  uint32_t index;
} ol_token_id;

// For a block that this process holds.
OL_CHECKED ol_status ol_token_create(ol_store *store, uint32_t segment, uint32_t block,
                                     bool ends_with_sender, ol_token_id *id);

// The block that the token names; false if it has been redeemed.
bool ol_token_read(const ol_store *store, ol_token_id id, uint32_t *segment, uint32_t *block);

// True for exactly one caller, who may then take a hold and must call ol_token_finish.
bool ol_token_redeem(ol_store *store, ol_token_id id);
void ol_token_finish(ol_store *store, uint32_t segment, uint32_t block);

// Redeems every token that was to end with the member in `slot`, and takes no hold.
void ol_tokens_cancel(ol_store *store, int slot);
