/*
 * Logs the CPU time and peak memory of a backend whose application_name is "timed", as it exits.
 * A walsender ends with its client, so nothing outside it can read these afterwards, and sampling
 * them would disturb the run. For shared_preload_libraries: walsenders load no session libraries.
 */
#include "postgres.h"

#include <sys/resource.h>

#include "fmgr.h"
#include "storage/ipc.h"
#include "utils/guc.h"

PG_MODULE_MAGIC;

/* From libpq/auth.h, which would need the headers of Kerberos and OpenSSL. */
struct Port;
extern void (*ClientAuthentication_hook) (struct Port *port, int status);

extern PGDLLEXPORT void _PG_init(void);

static long
microseconds(struct timeval time)
{
	return time.tv_sec * 1000000L + time.tv_usec;
}

static void
log_usage(int code, Datum argument)
{
	struct rusage usage;

	if (strcmp(application_name, "timed") != 0)
		return;
	getrusage(RUSAGE_SELF, &usage);
	elog(LOG, "backend usage: %ld us, %ld kB",
		 microseconds(usage.ru_utime) + microseconds(usage.ru_stime), usage.ru_maxrss);
}

static void
on_connection(struct Port *port, int status)
{
	on_proc_exit(log_usage, 0);
}

void
_PG_init(void)
{
	ClientAuthentication_hook = on_connection;
}
