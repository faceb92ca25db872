/* Puts the clock that a server reads this far ahead. */
#include <sys/time.h>
#include <time.h>

int
gettimeofday(struct timeval *time, void *zone)
{
	struct timespec now;
	long long	microseconds;

	clock_gettime(CLOCK_REALTIME, &now);
	microseconds = now.tv_sec * 1000000LL + now.tv_nsec / 1000 + SKEW_MILLISECONDS * 1000LL;
	time->tv_sec = microseconds / 1000000;
	time->tv_usec = microseconds % 1000000;
	return 0;
}
