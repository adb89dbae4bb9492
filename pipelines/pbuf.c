/* The .pbuf format: core's ModelProto, with a pipeline's backward and forward passes. */
#include "pipelines/formats.h"
#include "pipelines/pack.h"
#include "pipelines/unpack.h"

/* Protobuf has no magic number, so every other format wins over it. */
static int probe(fx_span head)
{
    return head.data[0] == '\n' ? 1 : 0;
}

static fx_status read_model(fx_model *model, const fx_read_options *options, fx_error *err)
{
    fx_record *records;
    size_t count;
    FX_TRY(fx_proto_read(&model->input, &model->arena, &records, &count, err));
    return fx_unpack(model, records, count, options, err);
}

static fx_dtype stored_dtype(const fx_tensor *tensor, const fx_write_options *options)
{
    return fx_packed_dtype(options->pipeline, tensor->dtype);
}

static fx_status write_model(const fx_model *model, fx_outfile *out,
                             const fx_write_options *options, fx_error *err)
{
    if (model->count == 0)
        return fx_fail_with_hint(err, FX_ERR_DATA, "check the input",
                                 "the model has no tensors, and its proto would be an empty file");
    fx_proto_writer writer = fx_proto_writer_for(out);
    fx_codec_env env = {options->keys, options->ctx, .whole_file = true};
    FX_TRY(fx_pack(model, options->pipeline, &env, &writer.sink, err));
    if (fx_outfile_size(out) > FX_PROTO_MAX_MESSAGE)
        fx_warn(options->ctx, "the proto is over 2 GiB: fx reads it, but Python's protobuf, and so "
                              "OpenFL, will not");
    return FX_OK;
}

const fx_format fx_format_pbuf = {
    .name = "pbuf",
    .aliases = "proto openfl",
    .extensions = ".pbuf",
    .probe = probe,
    .read = read_model,
    .stored_dtype = stored_dtype,
    .write = write_model,
    .seeks = true,
};
