/* A record sink that keeps what it is given. */
#include "pipelines/pbuf/lone_tensor.h"

#include "pipelines/pbuf/pack.h"
#include "pipelines/pbuf/unpack.h"

static fx_status begin_record(fx_record_sink *sink, const fx_record *record, fx_error *err)
{
    fx_lone_tensor *lone = (fx_lone_tensor *)sink;
    fx_metadata *metadata = FX_NEW(&lone->arena, fx_metadata, record->metadata_count);
    if (!metadata)
        return fx_out_of_memory(err);
    for (size_t i = 0; i < record->metadata_count; i++) {
        fx_metadata *to = &metadata[i];
        *to = record->metadata[i];
        to->ints = fx_arena_copy(&lone->arena, to->ints, to->int_count * sizeof *to->ints);
        to->pairs = fx_arena_copy(&lone->arena, to->pairs, to->pair_count * sizeof *to->pairs);
        if (!to->ints || !to->pairs)
            return fx_out_of_memory(err);
    }
    lone->record = *record;
    lone->record.metadata = metadata;
    return FX_OK;
}

static fx_status write_data(fx_record_sink *sink, const void *data, size_t size, fx_error *err)
{
    fx_lone_tensor *lone = (fx_lone_tensor *)sink;
    fx_buf_append(&lone->data, data, size);
    return fx_buf_check(&lone->data, err);
}

static fx_status end_record(fx_record_sink *sink, fx_error *err)
{
    return ((fx_lone_tensor *)sink)->data.size > FX_PROTO_MAX_MESSAGE ? fx_proto_too_large(err)
                                                                      : FX_OK;
}

fx_record_sink fx_lone_tensor_sink(void)
{
    return (fx_record_sink){begin_record, write_data, end_record};
}

fx_status fx_lone_tensor_pack(fx_lone_tensor *lone, const fx_model *model,
                              const fx_pipeline *pipeline, fx_keyring *audience,
                              const fx_context *ctx, fx_error *err)
{
    lone->sink = fx_lone_tensor_sink();
    fx_pack_options options = {pipeline, audience, .alone = true, .packs_anew = true};
    return fx_pack(model, &options, &lone->sink, ctx, err);
}

void fx_lone_tensor_release(fx_lone_tensor *lone)
{
    fx_buf_release(&lone->data);
    fx_arena_release(&lone->arena);
}

fx_status fx_lone_tensor_open(fx_model **model, fx_record record, fx_span data,
                              const fx_read_options *options, fx_error *err)
{
    FX_TRY(fx_model_new(model, "", err));
    record.offset = 0;
    record.size = data.size;
    const fx_record *kept = fx_arena_copy(&(*model)->arena, &record, sizeof record);
    (*model)->input = fx_input_over(data);
    return kept ? fx_unpack(*model, kept, 1, true, options, err) : fx_out_of_memory(err);
}
