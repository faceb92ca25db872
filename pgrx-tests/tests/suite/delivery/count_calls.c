/* Preloaded into a server: a process that has used a socket logs how often, as it exits. */
#define _GNU_SOURCE
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

static long sends, receives;

ssize_t
send(int socket, const void *bytes, size_t length, int flags)
{
	sends++;
	return sendto(socket, bytes, length, flags, NULL, 0);
}

ssize_t
recv(int socket, void *bytes, size_t length, int flags)
{
	receives++;
	return recvfrom(socket, bytes, length, flags, NULL, NULL);
}

__attribute__((destructor)) static void
report(void)
{
	if (sends > 0)
		fprintf(stderr, "calls of %d: %ld %ld;\n", (int) getpid(), sends, receives);
}
