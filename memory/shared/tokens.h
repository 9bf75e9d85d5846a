// Tickets keep a block busy while a handle to it travels, whatever becomes of the sender.
// Calls need the shared source's lock.
#ifndef OL_MEMORY_SHARED_TOKENS_H
#define OL_MEMORY_SHARED_TOKENS_H

#include "memory/shared/store.h"

typedef struct ol_ticket_stub {
  uint64_t serial;
  uint32_t index;
} ol_ticket_stub;

// For a block that this process holds. `channel` is as in ol_ticket.
OL_CHECKED ol_status ol_ticket_issue(ol_store *store, uint32_t segment, uint32_t block,
                                     uint64_t channel, ol_ticket_stub *stub);

// The block that the ticket names; false if it is spent.
bool ol_ticket_read(const ol_store *store, ol_ticket_stub stub, uint32_t *segment, uint32_t *block);

// True for exactly one caller, who may then take a hold and must call ol_ticket_finish.
bool ol_ticket_spend(ol_store *store, ol_ticket_stub stub);
void ol_ticket_finish(ol_store *store, uint32_t segment, uint32_t block);

// Spends the tickets that can never arrive, since every process has closed their channel.
void ol_tickets_audit(ol_store *store);

#endif
