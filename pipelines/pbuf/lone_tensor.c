/* A record sink that keeps what it is given. */
#include "pipelines/pbuf/lone_tensor.h"

#include "pipelines/pbuf/pack.h"
#include "pipelines/pbuf/unpack.h"

static fx_status begin_record(fx_record_sink *sink, const fx_record *record, fx_error *err)
{
    fx_parcel *parcel = (fx_parcel *)sink;
    fx_metadata *metadata = FX_NEW(&parcel->arena, fx_metadata, record->metadata_count);
    if (!metadata)
        return fx_out_of_memory(err);
    for (size_t i = 0; i < record->metadata_count; i++) {
        fx_metadata *to = &metadata[i];
        *to = record->metadata[i];
        to->ints = fx_arena_copy(&parcel->arena, to->ints, to->int_count * sizeof *to->ints);
        to->pairs = fx_arena_copy(&parcel->arena, to->pairs, to->pair_count * sizeof *to->pairs);
        if (!to->ints || !to->pairs)
            return fx_out_of_memory(err);
    }
    parcel->record = *record;
    parcel->record.metadata = metadata;
    return FX_OK;
}

static fx_status write_data(fx_record_sink *sink, const void *data, size_t size, fx_error *err)
{
    fx_parcel *parcel = (fx_parcel *)sink;
    fx_buf_append(&parcel->data, data, size);
    return fx_buf_check(&parcel->data, err);
}

static fx_status end_record(fx_record_sink *sink, fx_error *err)
{
    return ((fx_parcel *)sink)->data.size > FX_PROTO_MAX_MESSAGE ? fx_proto_too_large(err) : FX_OK;
}

fx_status fx_parcel_pack(fx_parcel *parcel, const fx_model *model, const fx_pipeline *pipeline,
                         const fx_codec_env *env, fx_error *err)
{
    fx_arena_release(&parcel->arena);
    parcel->data.size = 0;
    parcel->sink = (fx_record_sink){begin_record, write_data, end_record};
    return fx_pack(model, pipeline, env, &parcel->sink, err);
}

void fx_parcel_release(fx_parcel *parcel)
{
    fx_buf_release(&parcel->data);
    fx_arena_release(&parcel->arena);
}

fx_status fx_parcel_open(fx_model **model, fx_record record, fx_span data,
                         const fx_read_options *options, fx_error *err)
{
    FX_TRY(fx_model_new(model, "", err));
    record.offset = 0;
    record.size = data.size;
    const fx_record *kept = fx_arena_copy(&(*model)->arena, &record, sizeof record);
    (*model)->input = fx_input_over(data);
    return kept ? fx_unpack(*model, kept, 1, true, options, err) : fx_out_of_memory(err);
}
