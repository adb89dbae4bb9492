/* What several formats share. */
#include "core/formats/format.h"

#include "core/walk.h"

static fx_status write_chunk(void *out, const fx_chunk *chunk, fx_error *err)
{
    return fx_outfile_write(out, chunk->values.data, chunk->values.size, err);
}

fx_status fx_write_values(const fx_model *model, fx_outfile *out, const fx_context *ctx,
                          fx_error *err)
{
    return fx_walk(model, &(fx_visitor){.finish = write_chunk, .user = out}, ctx, err);
}
