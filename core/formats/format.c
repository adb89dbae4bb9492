/* What several formats share. */
#include "core/formats/format.h"

#include "core/model/walk.h"

static fx_status write_chunk(void *out, const fx_chunk *chunk, fx_error *err)
{
    return fx_outfile_write(out, chunk->values.data, chunk->values.size, err);
}

fx_status fx_erase_moments(const fx_model *template, fx_extent part, fx_outfile *out, fx_error *err)
{
    static const uint8_t zeros[16 << 10];
    uint64_t end = fx_outfile_size(out);
    for (size_t i = 0; i < template->moment_count; i++) {
        fx_extent moment = template->moments[i];
        if (moment.offset - part.offset >= part.size)
            continue;
        if (moment.offset > end || moment.size > end - moment.offset)
            return fx_fail_with_hint(
                err, FX_ERR_DATA, "save the template without its optimizer",
                "'%s' stores an optimizer's state in a way that fx cannot erase", template->path);
        for (uint64_t done = 0; done < moment.size; done += sizeof zeros)
            FX_TRY(fx_outfile_patch(out, moment.offset + done, zeros,
                                    FX_MIN(moment.size - done, sizeof zeros), err));
    }
    return FX_OK;
}

fx_status fx_write_values(const fx_model *model, fx_outfile *out, const fx_context *ctx,
                          fx_error *err)
{
    return fx_walk(model, &(fx_visitor){.finish = write_chunk, .user = out}, ctx, err);
}

static fx_status write_piece(void *out, fx_span piece, fx_error *err)
{
    return fx_outfile_write(out, piece.data, piece.size, err);
}

fx_status fx_copy_bytes(const fx_input *input, uint64_t offset, uint64_t size, fx_outfile *out,
                        fx_error *err)
{
    return fx_input_each_piece(input, offset, size, write_piece, out, err);
}

bool fx_json_mentions(fx_span head, const char *text)
{
    return head.data[0] == '{' && !memchr(head.data, 0, head.size) &&
           memmem(head.data, head.size, text, strlen(text));
}

fx_status fx_lacks_dtype(const fx_tensor *tensor, const char *format, fx_error *err)
{
    return fx_fail_with_hint(
        err, FX_ERR_DATA,
        fx_dtype_is_float(tensor->dtype) ? FX_HINT("cast it with %s float32", fx_option("dtype"))
                                         : "write .pt instead",
        "tensor '%s' is %s, which %s lacks", tensor->name, fx_dtype_name(tensor->dtype), format);
}
