/* Bytes to read at any offset, from a file or from memory. Never mapped: a mapped file that
 * shrinks would kill the process, and its pages would count as our memory. */
#ifndef FX_CORE_BASE_INPUT_H
#define FX_CORE_BASE_INPUT_H

#include <time.h>

#include "core/base/buf.h"

typedef struct {
    uint64_t offset, size;
} fx_extent;

/* Starts as {0}. Reads are safe from several threads. */
typedef struct {
    bool is_file;
    int fd;
    const uint8_t *memory;
    uint64_t size;
    struct timespec modified;
    char *spool; /* The name of a file that is only a copy of a stream. */
} fx_input;

fx_status fx_input_open(fx_input *input, const char *path, fx_error *err);

/* The memory is borrowed. */
static inline fx_input fx_input_over(fx_span memory)
{
    return (fx_input){.memory = memory.data, .size = memory.size};
}

/* Reads all `size` bytes or fails. */
fx_status fx_input_read(const fx_input *input, uint64_t offset, void *to, size_t size,
                        fx_error *err);
/* The same, onto the end of `buf`. The range is checked before the buffer grows. */
fx_status fx_input_append(const fx_input *input, uint64_t offset, uint64_t size, fx_buf *buf,
                          fx_error *err);

/* Hands the range to `take`, a piece at a time. */
typedef fx_status fx_piece_fn(void *user, fx_span piece, fx_error *err);
fx_status fx_input_each_piece(const fx_input *input, uint64_t offset, uint64_t size,
                              fx_piece_fn *take, void *user, fx_error *err);

/* Fails if the file was written to since it was opened, as OpenFL does to its state files. */
fx_status fx_input_check_unchanged(const fx_input *input, fx_error *err);

void fx_input_release(fx_input *input);

/* Appends a whole small file, which may be a pipe. One of more than `limit` bytes is refused. */
fx_status fx_read_file(const char *path, size_t limit, fx_buf *contents, fx_error *err);

#endif
