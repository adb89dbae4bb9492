/* Packs a model, and compares what a reader would get with what it was. fx's own stages spread one
 * budget over all tensors, so they get the model at once. OpenFL's get a tensor at a time. */
#include "pipelines/tune/trial.h"

#include <math.h>
#include <stdlib.h>

#include "core/measure/compare.h"
#include "core/model/view.h"
#include "pipelines/pbuf/difference.h"
#include "pipelines/pbuf/lone_tensor.h"
#include "pipelines/pbuf/pack.h"
#include "pipelines/pbuf/unpack.h"

/* A record sink that measures the file that it would write. The fields of a record always go to the
 * store, and its data only if it is to be read back. */
typedef struct {
    fx_record_sink sink;
    const fx_sample_weight *weights; /* Of the records still to come. NULL counts each once. */
    bool keeps;
    double size;

    fx_lone_tensor store;
    fx_buf records;
    uint64_t start, written; /* Of the current record's data. */
} size_meter;

static fx_status begin_record(fx_record_sink *sink, const fx_record *record, fx_error *err)
{
    size_meter *meter = (size_meter *)sink;
    meter->start = meter->store.data.size;
    meter->written = 0;
    return meter->store.sink.begin(&meter->store.sink, record, err);
}

static fx_status write_data(fx_record_sink *sink, const void *data, size_t size, fx_error *err)
{
    size_meter *meter = (size_meter *)sink;
    meter->written += size;
    if (meter->written > FX_PROTO_MAX_MESSAGE)
        return fx_proto_too_large(err);
    return meter->keeps ? meter->store.sink.write(&meter->store.sink, data, size, err) : FX_OK;
}

static fx_status end_record(fx_record_sink *sink, fx_error *err)
{
    size_meter *meter = (size_meter *)sink;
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

static size_meter meter_for(const fx_sample_weight *weights, bool keeps)
{
    return (size_meter){.sink = {begin_record, write_data, end_record},
                        .weights = weights,
                        .keeps = keeps,
                        .store.sink = fx_lone_tensor_sink()};
}

/* The records that were kept, as a model that borrows them. */
static fx_status meter_open(size_meter *meter, fx_model **model, const fx_context *ctx,
                            fx_error *err)
{
    FX_TRY(fx_model_new(model, "", err));
    (*model)->input = fx_input_over(fx_buf_span(&meter->store.data));
    return fx_unpack(*model, (const void *)meter->records.data,
                     meter->records.size / sizeof(fx_record), false, &(fx_read_options){.ctx = ctx},
                     err);
}

static void meter_release(size_meter *meter)
{
    fx_lone_tensor_release(&meter->store);
    fx_buf_release(&meter->records);
}

typedef struct {
    fx_trial *trial;
    const fx_sample *subject;
    const fx_context *ctx;
    bool is_timed;
    fx_model *view;
    fx_fidelity *each; /* For each tensor. */
    double size, pack_seconds, unpack_seconds;
} run;

static const fx_sample_weight *weights_from(const run *r, size_t first)
{
    return r->subject->weights ? &r->subject->weights[first] : NULL;
}

static fx_status pack_view(run *r, fx_pack_options options, size_meter *meter,
                           const fx_context *ctx, fx_error *err)
{
    options.pipeline = &r->trial->pipeline;
    options.base = r->subject->base;
    options.packs_anew = true;
    double start = fx_seconds();
    FX_TRY(fx_pack(r->view, &options, &meter->sink, ctx, err));
    r->pack_seconds += fx_seconds() - start;
    r->size += meter->size;
    return FX_OK;
}

static fx_status compare_restored(void *user, const fx_packed_chunk *packed, fx_error *err)
{
    (void)err;
    const run *r = user;
    const fx_chunk *chunk = packed->chunk;
    fx_dtype dtype = chunk->tensor->dtype;
    if (packed->is_twin)
        return FX_OK;
    fx_fidelity part = fx_fidelity_of_update(chunk->values.data, chunk->tensor, packed->restored,
                                             dtype, chunk->peer_values.data, chunk->count);
    fx_fidelity_add(&r->each[chunk->position], &part);
    return FX_OK;
}

/* Holds nothing, and so cannot time a reader. */
static fx_status stream(run *r, fx_error *err)
{
    size_meter meter = meter_for(weights_from(r, 0), false);
    fx_status st = pack_view(r, (fx_pack_options){.on_chunk = compare_restored, .user = r}, &meter,
                             r->ctx, err);
    meter_release(&meter);
    return st;
}

/* The timed walk only decodes: comparing on the way would count as the reader's time. */
static fx_status unpack(run *r, size_meter *meter, fx_model **decoded, const fx_context *ctx,
                        fx_error *err)
{
    double start = fx_seconds();
    FX_TRY(meter_open(meter, decoded, ctx, err));
    if (r->subject->base)
        FX_TRY(fx_attach_base(*decoded, r->subject->base, err));
    if (r->is_timed)
        FX_TRY(fx_walk(*decoded, &(fx_visitor){0}, ctx, err));
    r->unpack_seconds += fx_seconds() - start;
    return FX_OK;
}

/* Holds `count` tensors in their packed form. */
static fx_status round_trip(run *r, size_t first, size_t count, fx_error *err)
{
    const fx_tensor *tensors = &r->subject->model->tensors[first];
    const fx_context quiet = {.threads = r->ctx->threads};
    r->view->count = 0;
    for (size_t i = 0; i < count; i++)
        fx_view_append(r->view, &tensors[i])->dtype =
            fx_pipeline_stored_dtype(&r->trial->pipeline, tensors[i].dtype);

    size_meter meter = meter_for(weights_from(r, first), true);
    fx_model *decoded = NULL;
    fx_status st = pack_view(r, (fx_pack_options){0}, &meter, &quiet, err);
    if (st == FX_OK)
        st = unpack(r, &meter, &decoded, &quiet, err);
    for (size_t i = 0; i < count; i++)
        r->view->tensors[i].dtype = tensors[i].dtype;
    if (st == FX_OK)
        st = fx_compare_values(r->view, decoded, r->subject->base, &r->each[first], &quiet, err);
    fx_model_free(decoded);
    meter_release(&meter);
    return st;
}

static fx_status pack_all(run *r, fx_error *err)
{
    size_t count = r->subject->model->count;
    if (r->trial->pipeline.steps[0].stage->codec)
        return r->is_timed ? round_trip(r, 0, count, err) : stream(r, err);
    uint64_t done = 0, total = fx_model_raw_size(r->subject->model);
    for (size_t i = 0; i < count; i++) {
        FX_TRY(round_trip(r, i, 1, err));
        done += fx_tensor_size(&r->subject->model->tensors[i]);
        if (r->ctx->progress)
            r->ctx->progress(r->ctx->user, done, total);
    }
    return FX_OK;
}

static fx_status sum_up(run *r, fx_error *err)
{
    fx_trial *trial = r->trial;
    const fx_sample_weight *weights = r->subject->weights;
    size_t count = r->subject->model->count;
    trial->worst_snr = INFINITY;
    for (size_t i = 0; i < count; i++) {
        double snr;
        FX_TRY(fx_fidelity_snr(&snr, &r->each[i], err));
        trial->worst_snr = fmin(trial->worst_snr, snr);
        if (weights)
            fx_fidelity_scale(&r->each[i], weights[i].size, weights[i].squares);
    }
    fx_distance total;
    FX_TRY(fx_fidelity_total(&total, NULL, r->each, count, err));
    trial->size = (uint64_t)r->size;
    trial->snr = fx_distance_snr(&total);
    trial->max_error = total.max_error;
    trial->estimated = weights != NULL;
    return FX_OK;
}

fx_status fx_trial_run(fx_trial *trial, const fx_sample *subject, bool is_timed,
                       const fx_context *ctx, fx_error *err)
{
    const fx_context unwarned = {
        .threads = ctx->threads, .progress = ctx->progress, .user = ctx->user};
    run r = {.trial = trial, .subject = subject, .ctx = &unwarned, .is_timed = is_timed};
    r.each = calloc(subject->model->count + 1, sizeof *r.each);
    fx_status st = r.each ? fx_view_new(&r.view, subject->model, err) : fx_out_of_memory(err);
    if (st == FX_OK)
        st = pack_all(&r, err);
    if (st == FX_OK)
        st = sum_up(&r, err);
    if (is_timed) {
        double bytes = (double)fx_model_raw_size(subject->model);
        trial->pack_speed = bytes / fmax(r.pack_seconds, 1e-9);
        trial->unpack_speed = bytes / fmax(r.unpack_seconds, 1e-9);
    }
    free(r.each);
    fx_model_free(r.view);
    return st;
}
