/* Counts each record's bytes. Its fields always go to the store, and its data only to be kept. */
#include "pipelines/tune/meter.h"

#include "pipelines/pbuf/unpack.h"

static fx_status begin_record(fx_record_sink *sink, const fx_record *record, fx_error *err)
{
    fx_meter *meter = (fx_meter *)sink;
    meter->start = meter->store.data.size;
    meter->written = 0;
    return meter->store.sink.begin(&meter->store.sink, record, err);
}

static fx_status write_data(fx_record_sink *sink, const void *data, size_t size, fx_error *err)
{
    fx_meter *meter = (fx_meter *)sink;
    meter->written += size;
    if (meter->written > FX_PROTO_MAX_MESSAGE)
        return fx_proto_too_large(err);
    return meter->keeps ? meter->store.sink.write(&meter->store.sink, data, size, err) : FX_OK;
}

static fx_status end_record(fx_record_sink *sink, fx_error *err)
{
    fx_meter *meter = (fx_meter *)sink;
    fx_record record = meter->store.record;
    uint64_t size;
    FX_TRY(fx_proto_record_size(&record, meter->written, &size, err));
    meter->size += (double)size * (meter->weights ? meter->weights++->size : 1);

    record.offset = meter->start;
    record.size = meter->written;
    if (meter->keeps)
        fx_buf_append(&meter->records, &record, sizeof record);
    return fx_buf_check(&meter->records, err);
}

fx_meter fx_meter_for(const fx_sample_weight *weights, bool keeps)
{
    return (fx_meter){.sink = {begin_record, write_data, end_record},
                      .weights = weights,
                      .keeps = keeps,
                      .store.sink = fx_lone_tensor_sink()};
}

fx_status fx_meter_open(fx_meter *meter, fx_model **model, const fx_context *ctx, fx_error *err)
{
    FX_TRY(fx_model_new(model, "", err));
    (*model)->input = fx_input_over(fx_buf_span(&meter->store.data));
    return fx_unpack(*model, (const void *)meter->records.data,
                     meter->records.size / sizeof(fx_record), false, &(fx_read_options){.ctx = ctx},
                     err);
}

void fx_meter_release(fx_meter *meter)
{
    fx_lone_tensor_release(&meter->store);
    fx_buf_release(&meter->records);
}
