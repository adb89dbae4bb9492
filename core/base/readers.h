/* Who may read some files, so that what is made of them is open to nobody else. */
#ifndef FX_CORE_BASE_READERS_H
#define FX_CORE_BASE_READERS_H

#include <stdbool.h>
#include <stdint.h>

/* Anyone, only the owner, or else the owner and one group. */
typedef uint64_t fx_readers;
enum { FX_READERS_ANYONE, FX_READERS_OWNER };

/* Those who may read the open file, and are `among` these too. */
fx_readers fx_readers_of(int fd, fx_readers among);
/* Takes from the open file the rights of all others. False, with errno set, if that fails. */
bool fx_readers_impose(int fd, fx_readers readers);

#endif
