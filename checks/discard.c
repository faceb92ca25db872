/*
 * Turns debug_discard_caches on only where a slot is being read. Everywhere else it would test
 * PostgreSQL alone, at a hundred times the usual cost. The oracles need it too: a flush decides
 * where an abort is noticed, and makes pgoutput describe a table again.
 */
#include "postgres.h"

#include "access/xact.h"
#include "fmgr.h"
#include "replication/slot.h"
#include "replication/walsender.h"
#include "utils/inval.h"

PG_MODULE_MAGIC;

void		_PG_init(void);

/*
 * Some tests decode tens of thousands of like rows, which would take hours. So once a process has
 * had its share of flushes, each transaction gets only enough for its first rows.
 * A narrow row takes about a hundred.
 */
#define FLUSHES_PER_PROCESS 400000
#define FLUSHES_PER_TRANSACTION 2000

static int	flushes_left = FLUSHES_PER_PROCESS;

static void
count_flush(Datum arg, Oid relation)
{
	if (relation == InvalidOid && MyReplicationSlot != NULL && --flushes_left <= 0)
		debug_discard_caches = 0;
}

static void
start_discarding(void)
{
	debug_discard_caches = 1;
	flushes_left = Max(flushes_left, FLUSHES_PER_TRANSACTION);
}

/* An SQL function decodes each transaction in a subtransaction. */
static void
at_subtransaction(SubXactEvent event, SubTransactionId id, SubTransactionId parent, void *arg)
{
	if (MyReplicationSlot != NULL)
		start_discarding();
}

/* A process ends its first transaction as it starts up. */
static void
at_transaction_end(XactEvent event, void *arg)
{
	if (am_db_walsender)
		start_discarding();
	else
		debug_discard_caches = 0;
}

void
_PG_init(void)
{
	CacheRegisterRelcacheCallback(count_flush, (Datum) 0);
	RegisterSubXactCallback(at_subtransaction, NULL);
	RegisterXactCallback(at_transaction_end, NULL);
}
