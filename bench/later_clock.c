/* Puts a server's clock an hour ahead, so that what it wrote before is an hour old. */
#include <sys/time.h>
#include <time.h>

int
gettimeofday(struct timeval *result, void *zone)
{
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	result->tv_sec = now.tv_sec + 3600;
	result->tv_usec = now.tv_nsec / 1000;
	return 0;
}

time_t
time(time_t *result)
{
	struct timeval now;

	gettimeofday(&now, NULL);
	if (result)
		*result = now.tv_sec;
	return now.tv_sec;
}
