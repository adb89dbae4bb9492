/* Checks that a model can be packed, and drafts its records. */
#include "pipelines/pbuf/packer.h"

#include "pipelines/pbuf/envelope.h"
#include "pipelines/stages/masked.h"

void fx_draft_start(fx_draft *d, const fx_tensor *tensor, int32_t round)
{
    *d = (fx_draft){.record = {tensor->name, round, .metadata = d->metadata, .metadata_count = 1,
                               .size = FX_SIZE_UNKNOWN},
                    .metadata = {{.ints = d->shape, .int_count = tensor->rank}}};
    for (size_t i = 0; i < tensor->rank; i++)
        d->shape[i] = (int32_t)tensor->shape[i];
}

void fx_draft_mark(fx_draft *d, int32_t format_version)
{
    d->mark[0] = FX_ENVELOPE_MAGIC;
    d->mark[1] = format_version;
    d->metadata[d->record.metadata_count++] =
        (fx_metadata){.ints = d->mark, .int_count = FX_COUNT(d->mark)};
}

fx_status fx_blame_tensor(const fx_tensor *tensor, fx_status st, fx_error *err)
{
    return tensor->name[0] ? fx_wrap(err, st, "tensor '%s'", tensor->name) : st;
}

static fx_status check_fits(const fx_tensor *tensor, const fx_pipeline *pipeline, fx_error *err)
{
    if (fx_tensor_carries_text(tensor) && fx_pipeline_is_lossy(pipeline))
        return fx_fail_with_hint(
            err, FX_ERR_DATA, "use 'none', 'zstd' or 'encrypted'",
            "it holds a model's text, not weights, which the lossy pipeline '%s' would destroy",
            fx_pipeline_name(pipeline).text);
    if (fx_tensor_size(tensor) > FX_PROTO_MAX_MESSAGE)
        return fx_proto_too_large(err);
    for (size_t i = 0; i < tensor->rank; i++)
        if (tensor->shape[i] > INT32_MAX)
            return fx_fail_with_hint(err, FX_ERR_DATA, "write another format",
                                     "a proto cannot hold the shape %s",
                                     fx_tensor_shape_label(tensor).text);
    return FX_OK;
}

static fx_status check_options(const fx_pack_options *options, fx_error *err)
{
    const fx_codec *codec = options->pipeline->steps[0].stage->codec;
    FX_TRY(fx_pipeline_refuse_masked(options->pipeline, err));
    if (options->base && !(codec && codec->takes_base))
        return fx_fail_with_hint(err, FX_ERR_USAGE,
                                 "start the pipeline with 'zstd', which is exact, or 'quantize'",
                                 "the pipeline '%s' cannot store a difference",
                                 fx_pipeline_name(options->pipeline).text);
    if (!codec && (options->compact || options->keeps_loss || options->on_chunk))
        return fx_fail_with_hint(err, FX_ERR_USAGE, "use 'zstd' or 'quantize'",
                                 "that takes one of fx's own pipelines, and '%s' is OpenFL's",
                                 fx_pipeline_name(options->pipeline).text);
    return FX_OK;
}

fx_status fx_pack_check(const fx_model *model, const fx_pack_options *options, fx_error *err)
{
    FX_TRY(check_options(options, err));
    for (size_t i = 0; i < model->count; i++) {
        fx_status st = check_fits(&model->tensors[i], options->pipeline, err);
        FX_TRY(fx_blame_tensor(&model->tensors[i], st, err));
    }
    return FX_OK;
}
