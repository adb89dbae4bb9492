/* Packs each tensor, unpacks it, and compares it with what it was. */
#include "pipelines/tune/trial.h"

#include <math.h>
#include <stdlib.h>

#include "core/measure/compare.h"
#include "core/model/view.h"
#include "core/model/walk.h"
#include "pipelines/pbuf/lone_tensor.h"
#include "pipelines/pbuf/pack.h"

typedef struct {
    fx_trial *trial;
    fx_context ctx;
    fx_model *view; /* Of one tensor at a time. */
    fx_lone_tensor lone;
    fx_model *decoded;
    double size, bytes_done, pack_seconds, unpack_seconds;
} run;

static fx_status round_trip(run *r, const fx_tensor *tensor, fx_fidelity *fidelity, fx_error *err)
{
    const fx_pipeline *pipeline = &r->trial->pipeline;
    r->view->count = 0;
    fx_tensor *source = fx_view_append(r->view, tensor);
    source->dtype = fx_pipeline_stored_dtype(pipeline, tensor->dtype);

    double start = fx_seconds();
    FX_TRY(fx_lone_tensor_pack(&r->lone, r->view, pipeline,
                               &(fx_codec_env){.ctx = &r->ctx, .whole_file = true}, err));
    double packed = fx_seconds();
    fx_model_free(r->decoded);
    FX_TRY(fx_lone_tensor_open(&r->decoded, r->lone.record, fx_buf_span(&r->lone.data),
                               &(fx_read_options){.ctx = &r->ctx}, err));
    FX_TRY(fx_walk(r->decoded, &(fx_visitor){0}, &r->ctx, err));
    r->pack_seconds += packed - start;
    r->unpack_seconds += fx_seconds() - packed;

    source->dtype = tensor->dtype;
    return fx_compare_values(r->view, r->decoded, fidelity, &r->ctx, err);
}

static fx_status add_tensor(run *r, const fx_tensor *tensor, fx_sample_weight weight,
                            fx_fidelity *fidelity, fx_error *err)
{
    double snr;
    uint64_t size;
    FX_TRY(round_trip(r, tensor, fidelity, err));
    FX_TRY(fx_proto_record_size(&r->lone.record, r->lone.data.size, &size, err));
    FX_TRY(fx_fidelity_snr(&snr, fidelity, err));
    r->trial->worst_snr = fmin(r->trial->worst_snr, snr);
    fx_fidelity_scale(fidelity, weight.size, weight.squares);
    r->size += (double)size * weight.size;
    r->bytes_done += (double)fx_tensor_size(tensor);
    return FX_OK;
}

fx_status fx_trial_run(fx_trial *trial, const fx_model *model, const fx_sample_weight *weights,
                       const fx_context *ctx, fx_error *err)
{
    run r = {.trial = trial, .ctx = {.threads = ctx->threads}};
    trial->worst_snr = INFINITY;
    fx_distance total = {0};
    fx_fidelity *each = calloc(model->count + 1, sizeof *each);
    fx_status st = each ? fx_view_new(&r.view, model, err) : fx_out_of_memory(err);
    for (size_t i = 0; st == FX_OK && i < model->count; i++) {
        st = add_tensor(&r, &model->tensors[i], weights ? weights[i] : (fx_sample_weight){1, 1},
                        &each[i], err);
        if (ctx->progress)
            ctx->progress(ctx->user, i + 1, model->count);
    }
    if (st == FX_OK)
        st = fx_fidelity_total(&total, NULL, each, model->count, err);
    free(each);
    trial->size = (uint64_t)r.size;
    trial->snr = fx_distance_snr(&total);
    trial->max_error = total.max_error;
    trial->pack_speed = r.bytes_done / fmax(r.pack_seconds, 1e-9);
    trial->unpack_speed = r.bytes_done / fmax(r.unpack_seconds, 1e-9);
    trial->estimated = weights != NULL;
    fx_model_free(r.decoded);
    fx_model_free(r.view);
    fx_lone_tensor_release(&r.lone);
    return st;
}
