/* A stack of reusable buffers. */
#include "core/base/scratch.h"

#include <assert.h>

#include "core/base/sanitize.h"

void *fx_scratch_push(fx_scratch *scratch, size_t size)
{
    if (scratch->depth == FX_COUNT(scratch->buffers))
        return NULL; /* Files decide how deeply readers nest. */
    fx_buf *buf = &scratch->buffers[scratch->depth++];
    if (FX_ASAN || buf->failed || size > buf->capacity)
        fx_buf_release(buf); /* Nothing in it is worth the copy that growing would make. */
    return fx_buf_room(buf, size);
}

void *fx_scratch_tool(fx_scratch *scratch, const fx_tool *tool)
{
    size_t i = 0;
    while (scratch->tools[i].object && scratch->tools[i].tool != tool) {
        i++;
        assert(i < FX_COUNT(scratch->tools));
    }
    if (!scratch->tools[i].object) {
        scratch->tools[i].tool = tool;
        scratch->tools[i].object = tool->make();
    }
    return scratch->tools[i].object;
}

fx_scratch_level fx_scratch_mark(const fx_scratch *scratch)
{
    return (fx_scratch_level){scratch->depth};
}

void fx_scratch_rewind(fx_scratch *scratch, fx_scratch_level mark)
{
    assert(mark.depth <= scratch->depth);
    scratch->depth = mark.depth;
}

void fx_scratch_rewind_all(fx_scratch *scratch)
{
    scratch->depth = 0;
}

void fx_scratch_release(fx_scratch *scratch)
{
    for (size_t i = 0; i < FX_COUNT(scratch->buffers); i++)
        fx_buf_release(&scratch->buffers[i]);
    for (size_t i = 0; i < FX_COUNT(scratch->tools); i++)
        if (scratch->tools[i].object)
            scratch->tools[i].tool->destroy(scratch->tools[i].object);
    *scratch = (fx_scratch){0};
}
