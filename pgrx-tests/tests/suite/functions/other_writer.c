/* Stands for an extension that reads a walgate slot with a writer of its own. */
#include "postgres.h"

#include "fmgr.h"
#include "replication/logical.h"

PG_MODULE_MAGIC;

extern PGDLLEXPORT void _PG_output_plugin_init(OutputPluginCallbacks *callbacks);

static LogicalDecodeStartupCB walgate_startup;

static void
prepare_notice(LogicalDecodingContext *ctx, XLogRecPtr lsn, TransactionId xid, bool last)
{
	resetStringInfo(ctx->out);
	appendStringInfoString(ctx->out, "> ");
}

static void
write_notice(LogicalDecodingContext *ctx, XLogRecPtr lsn, TransactionId xid, bool last)
{
	ereport(NOTICE, errmsg("%s", ctx->out->data));
}

static void
startup(LogicalDecodingContext *ctx, OutputPluginOptions *options, bool is_init)
{
	ctx->prepare_write = prepare_notice;
	ctx->write = write_notice;
	walgate_startup(ctx, options, is_init);
}

void
_PG_output_plugin_init(OutputPluginCallbacks *callbacks)
{
	LogicalOutputPluginInit init = (LogicalOutputPluginInit)
		load_external_function("$libdir/walgate", "_PG_output_plugin_init", true, NULL);

	init(callbacks);
	walgate_startup = callbacks->startup_cb;
	callbacks->startup_cb = startup;
}
