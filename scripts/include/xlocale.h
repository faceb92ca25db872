/* glibc 2.26 dropped this header; locale.h has all that it declared. */
#include <locale.h>
