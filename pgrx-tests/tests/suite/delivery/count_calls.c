/* Preloaded into a server: a process that has used a socket logs how often, as it exits.
 * It also counts the changes of its signal mask, of which each aborted transaction makes one. */
#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

static long sends, receives, masks;

int
sigprocmask(int how, const sigset_t *set, sigset_t *old)
{
	masks++;
	return pthread_sigmask(how, set, old) == 0 ? 0 : -1;
}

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
		fprintf(stderr, "calls of %d: %ld %ld %ld;\n", (int) getpid(), sends, receives, masks);
}
