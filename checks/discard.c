/*
 * Turns debug_discard_caches on only where walgate reads a slot. Everywhere else it would test
 * PostgreSQL alone, at a hundred times the usual cost.
 */
#include "postgres.h"

#include "access/xact.h"
#include "fmgr.h"
#include "replication/slot.h"
#include "replication/walsender.h"
#include "utils/inval.h"

PG_MODULE_MAGIC;

void		_PG_init(void);

static bool
is_reading_oracle(void)
{
	const char *plugin = MyReplicationSlot ? NameStr(MyReplicationSlot->data.plugin) : "";

	return strcmp(plugin, "test_decoding") == 0 || strcmp(plugin, "pgoutput") == 0;
}

/* An SQL function decodes each transaction in a subtransaction. */
static void
at_subtransaction(SubXactEvent event, SubTransactionId id, SubTransactionId parent, void *arg)
{
	if (MyReplicationSlot != NULL)
		debug_discard_caches = !is_reading_oracle();
}

/* A process ends its first transaction as it starts up. */
static void
at_transaction_end(XactEvent event, void *arg)
{
	debug_discard_caches = am_db_walsender && !is_reading_oracle();
}

void
_PG_init(void)
{
	RegisterSubXactCallback(at_subtransaction, NULL);
	RegisterXactCallback(at_transaction_end, NULL);
}
