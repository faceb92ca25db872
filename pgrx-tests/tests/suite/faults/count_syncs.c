/* Preloaded into a server: logs each sync in place of making it. */
#include <stdio.h>

int
fsync(int file)
{
	fputs("a file was synced\n", stderr);
	return 0;
}

int
fdatasync(int file)
{
	return fsync(file);
}
