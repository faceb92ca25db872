/* Makes the server see a file system of 256 MB that holds only pg_wal. */

#include <dirent.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

int
statvfs(const char *path, struct statvfs *disk)
{
	long long	left = 256LL << 20;
	DIR		   *folder = opendir(path);
	struct dirent *entry;
	struct stat file;

	if (!folder)
		return -1;
	while ((entry = readdir(folder)))
		if (fstatat(dirfd(folder), entry->d_name, &file, 0) == 0)
			left -= file.st_size;
	closedir(folder);
	memset(disk, 0, sizeof *disk);
	disk->f_frsize = 1;
	disk->f_bavail = left > 0 ? left : 0;
	return 0;
}
