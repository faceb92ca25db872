/* Stands in for walgate and takes 10 ms over each change, as a very large transaction would. */
#include "postgres.h"

#include "fmgr.h"
#include "miscadmin.h"
#include "replication/logical.h"

PG_MODULE_MAGIC;

extern PGDLLEXPORT void _PG_output_plugin_init(OutputPluginCallbacks *callbacks);

static LogicalDecodeChangeCB walgate_change;

static void
slow_change(LogicalDecodingContext *ctx, ReorderBufferTXN *txn, Relation relation,
			ReorderBufferChange *change)
{
	pg_usleep(10000);
	walgate_change(ctx, txn, relation, change);
}

void
_PG_output_plugin_init(OutputPluginCallbacks *callbacks)
{
	/* PostgreSQL 18 would look "$libdir/walgate" up in the search path, and find this file. */
	LogicalOutputPluginInit init = (LogicalOutputPluginInit)
		load_external_function(psprintf("%s/walgate", pkglib_path),
							   "_PG_output_plugin_init", true, NULL);

	init(callbacks);
	walgate_change = callbacks->change_cb;
	callbacks->change_cb = slow_change;
}
