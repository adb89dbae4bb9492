/* One thread's working memory, reused from chunk to chunk: fresh pages cost more than the work. */
#ifndef FX_CORE_BASE_SCRATCH_H
#define FX_CORE_BASE_SCRATCH_H

#include "core/base/buf.h"

/* An object that is dear to make, such as a zstd context. */
typedef struct {
    void *(*make)(void);
    void (*destroy)(void *object);
} fx_tool;

/* Starts as {0}. Buffers form a stack: to give some back, rewind to an earlier mark. */
typedef struct {
    size_t depth; /* Private, as are the rest. */
    fx_buf buffers[24];
    struct {
        const fx_tool *tool;
        void *object;
    } tools[4];
} fx_scratch;

/* Both return NULL when memory runs out. */
void *fx_scratch_push(fx_scratch *scratch, size_t size);
void *fx_scratch_tool(fx_scratch *scratch, const fx_tool *tool);

/* A height of the stack. */
typedef struct {
    size_t depth;
} fx_scratch_level;

fx_scratch_level fx_scratch_mark(const fx_scratch *scratch);
/* Give back the buffers pushed since the mark, or all of them. Their memory is kept for reuse. */
void fx_scratch_rewind(fx_scratch *scratch, fx_scratch_level mark);
void fx_scratch_rewind_all(fx_scratch *scratch);

/* Frees the buffers and the tools. */
void fx_scratch_release(fx_scratch *scratch);

#endif
