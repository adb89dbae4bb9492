/* Streaming gunzip on ISA-L. Like Python's gzip, it reads one member after another. */
#include "core/base/inflate.h"

#include <isa-l/igzip_lib.h>
#include <stdlib.h>

struct fx_gunzip {
    struct inflate_state state;
    const fx_input *input;
    uint64_t offset, left;
    uint8_t window[64 << 10];
};

static void start_member(fx_gunzip *stream)
{
    isal_inflate_reset(&stream->state);
    stream->state.crc_flag = ISAL_GZIP;
}

fx_status fx_gunzip_new(fx_gunzip **stream, const fx_input *input, uint64_t offset, uint64_t size,
                        fx_error *err)
{
    fx_gunzip *self = *stream = malloc(sizeof *self);
    if (!self)
        return fx_out_of_memory(err);
    self->input = input;
    self->offset = offset;
    self->left = size;
    isal_inflate_init(&self->state);
    start_member(self);
    return FX_OK;
}

static fx_status refill(fx_gunzip *stream, fx_error *err)
{
    size_t size = FX_MIN(stream->left, sizeof stream->window);
    if (stream->state.avail_in || size == 0)
        return FX_OK;
    FX_TRY(fx_input_read(stream->input, stream->offset, stream->window, size, err));
    stream->offset += size;
    stream->left -= size;
    stream->state.next_in = stream->window;
    stream->state.avail_in = (uint32_t)size;
    return FX_OK;
}

/* Inflates until the output is full or the last member has ended. */
static fx_status run(fx_gunzip *stream, void *to, size_t size, fx_error *err)
{
    struct inflate_state *state = &stream->state;
    state->next_out = to;
    state->avail_out = (uint32_t)size;
    while (state->avail_out) {
        FX_TRY(refill(stream, err));
        if (state->block_state == ISAL_BLOCK_FINISH) {
            if (!state->avail_in)
                break;
            start_member(stream);
        }
        uint32_t in_before = state->avail_in, out_before = state->avail_out;
        int result = isal_inflate(state);
        if (result != ISAL_DECOMP_OK)
            return fx_reject(err, result == ISAL_INCORRECT_CHECKSUM
                                      ? "its gzip data fails its checksum"
                                      : "its gzip data is malformed");
        if (state->avail_in == in_before && state->avail_out == out_before &&
            state->block_state != ISAL_BLOCK_FINISH)
            return fx_reject(err, "its gzip data is cut short");
    }
    return FX_OK;
}

fx_status fx_gunzip_read(fx_gunzip *stream, void *to, size_t size, fx_error *err)
{
    FX_TRY(run(stream, to, size, err));
    if (stream->state.avail_out)
        return fx_reject(err, "its gzip data holds fewer values than its shape needs");
    return FX_OK;
}

fx_status fx_gunzip_finish(fx_gunzip *stream, fx_error *err)
{
    uint8_t extra;
    FX_TRY(run(stream, &extra, 1, err));
    if (!stream->state.avail_out)
        return fx_reject(err, "its gzip data holds more values than its shape allows");
    return FX_OK;
}
