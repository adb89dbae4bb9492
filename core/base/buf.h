/* A growable byte buffer. Running out of memory is sticky, so one check can follow many appends. */
#ifndef FX_CORE_BASE_BUF_H
#define FX_CORE_BASE_BUF_H

#include "core/base/bytes.h"
#include "core/base/error.h"

/* Starts as {0}. */
typedef struct {
    uint8_t *data;
    size_t size, capacity;
    bool failed;
} fx_buf;

/* Returns room for `size` more bytes after the end, or NULL. The caller adds what it used. */
uint8_t *fx_buf_room(fx_buf *buf, size_t size);

void fx_buf_append(fx_buf *buf, const void *data, size_t size);
void fx_buf_fill(fx_buf *buf, uint8_t byte, size_t count);
void fx_buf_number(fx_buf *buf, uint64_t value, size_t width);
void fx_buf_varint(fx_buf *buf, uint64_t value);
void fx_buf_puts(fx_buf *buf, const char *text);
void fx_buf_printf(fx_buf *buf, const char *fmt, ...) FX_PRINTF(2, 3);

/* The contents as a string that lasts until the next change; empty if memory ran out. */
const char *fx_buf_text(fx_buf *buf);

void fx_buf_release(fx_buf *buf);

/* malloc for a whole tensor. It asks for huge pages: faulting in small ones costs more than most
 * of the work that is then done on them. */
void *fx_allocate_large(size_t size);

static inline fx_status fx_buf_check(const fx_buf *buf, fx_error *err)
{
    return buf->failed ? fx_out_of_memory(err) : FX_OK;
}

static inline fx_span fx_buf_span(const fx_buf *buf)
{
    return (fx_span){buf->data, buf->size};
}

#endif
