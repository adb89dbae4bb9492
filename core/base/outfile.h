/* An output that appears whole or not at all: written beside its target, synced, then renamed.
 * A symbolic link is followed, and a device or pipe is written to; neither is replaced. So is
 * a descriptor that the process inherited, at its position and whatever it leads to. */
#ifndef FX_CORE_BASE_OUTFILE_H
#define FX_CORE_BASE_OUTFILE_H

#include <sys/types.h>

#include "core/base/buf.h"
#include "core/base/readers.h"

typedef struct fx_outfile fx_outfile;

typedef struct {
    bool replace; /* Else the commit fails if the file exists by then. */
    bool seeks;   /* fx_outfile_patch will be called, so a pipe needs a spool file. */
    mode_t mode;  /* Of a new file; 0 means 0666 less the umask. A replaced file keeps its own. */
    fx_readers readers; /* Nobody else gets rights to the file, be it new or replaced. */
    bool force_mode;    /* For secrets: nothing is kept of a replaced file's mode and owner. */
    bool leads;         /* For a state, first in its commit: see fx_rename. */
} fx_outfile_options;

/* The N of a path that is, or links to, /proc/self/fd/N, as /dev/stdout does; else -1. */
int fx_outfile_descriptor(const char *path);

fx_status fx_outfile_new(fx_outfile **out, const char *path, fx_outfile_options options,
                         fx_error *err);
fx_status fx_outfile_write(fx_outfile *out, const void *data, size_t size, fx_error *err);
/* Writes a buffer, after checking that it did not run out of memory, and empties it. */
fx_status fx_outfile_drain(fx_outfile *out, fx_buf *buf, fx_error *err);
/* Overwrites bytes that were already written. */
fx_status fx_outfile_patch(fx_outfile *out, uint64_t offset, const void *data, size_t size,
                           fx_error *err);
/* Lets a library that wants a file's name write to an output that seeks. */
fx_status fx_outfile_lend(fx_outfile *out,
                          fx_status (*write)(const char *path, void *user, fx_error *err),
                          void *user, fx_error *err);
uint64_t fx_outfile_size(const fx_outfile *out);
/* Ends the writing early: syncs the file and closes it, so that outputs that wait for one commit
 * do not use up descriptors. A commit does this itself if need be. */
fx_status fx_outfile_finish(fx_outfile *out, fx_error *err);
/* After a commit, failed or not, an output can only be freed. */
fx_status fx_outfile_commit(fx_outfile *out, fx_error *err);
/* Commits all or none, and unlike the functions above names the file in an error. All are synced,
 * then renamed in the order given with signals held. If one fails, new files are removed and
 * replaced ones put back. A device or pipe gets its bytes before the first rename, for good.
 *
 * SIGKILL between two renames leaves the earlier targets new and the later ones old, each whole,
 * so an index belongs last. Beside them stay the outputs not yet renamed, as .NAME.PID-N.tmp, and
 * the replaced files, as .NAME.PID-N.tmp.N.old. Unless the first output `leads`, a power cut
 * can leave any mix of old and new, and where hard links are not allowed, one target may exist
 * under those two names only. */
fx_status fx_outfile_commit_all(fx_outfile *const *outs, size_t count, fx_error *err);
/* Discards the temporary file unless it was committed. */
void fx_outfile_free(fx_outfile *out);

/* Removes what killed writers left beside the path. The caller has a lock that all writers take. */
void fx_outfile_sweep(const char *path);

/* All of the above, for a small file. */
fx_status fx_write_file(const char *path, fx_outfile_options options, fx_span contents,
                        fx_error *err);

/* For any descriptor. Returns false, with errno set, unless every byte was written. */
enum { FX_CURRENT_POSITION = -1 }; /* The only offset that a pipe has. */
bool fx_write_all(int fd, off_t offset, fx_span bytes);

#endif
