/* Another extension's hooks, which say when they are called. */

#include "postgres.h"

#include "executor/executor.h"
#include "fmgr.h"
#include "tcop/utility.h"

PG_MODULE_MAGIC;

static ExecutorFinish_hook_type next_finish;
static ProcessUtility_hook_type next_utility;

static void finish(QueryDesc *query)
{
    elog(NOTICE, "finish");
    (next_finish ? next_finish : standard_ExecutorFinish)(query);
}

static void utility(PlannedStmt *statement, const char *text, bool read_only, ProcessUtilityContext context,
                    ParamListInfo parameters, QueryEnvironment *environment, DestReceiver *receiver,
                    QueryCompletion *completion)
{
    elog(NOTICE, "utility");
    (next_utility ? next_utility : standard_ProcessUtility)(statement, text, read_only, context, parameters,
                                                            environment, receiver, completion);
}

PGDLLEXPORT void _PG_init(void);

void _PG_init(void)
{
    next_finish = ExecutorFinish_hook;
    ExecutorFinish_hook = finish;
    next_utility = ProcessUtility_hook;
    ProcessUtility_hook = utility;
}
