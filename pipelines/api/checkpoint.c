/* A model file, for callers of the library. */
#include <pthread.h>
#include <stdlib.h>

#include "pipelines/api/api.h"
#include "pipelines/model_file.h"
#include "pipelines/pbuf/bases.h"

struct fx_checkpoint {
    fx_caller caller;
    fx_model *model;
    fx_bases bases;          /* It owns the models on offer. */
    pthread_mutex_t reading; /* Some formats allow one read at a time. Each read is parallel. */
};

static fx_status supply_bases(fx_checkpoint *self, const fx_read_options *reading, fx_error *err)
{
    for (const char *const *path = self->caller.bases; *path; path++) {
        fx_model *base = NULL;
        fx_status st = fx_model_open(&base, *path, reading, err);
        if (st == FX_OK)
            st = fx_bases_offer(&self->bases, base, &self->caller.arena, err);
        if (st != FX_OK) {
            fx_model_free(base);
            return st;
        }
    }
    return fx_bases_supply(&self->bases, self->model, reading->ctx, err);
}

fx_status fx_checkpoint_open_sized(size_t options_size, fx_checkpoint **checkpoint,
                                   const char *path, const fx_options *options, fx_error *err)
{
    fx_checkpoint *self = *checkpoint = malloc(sizeof *self);
    if (!self)
        return fx_out_of_memory(err);
    *self = (fx_checkpoint){.reading = PTHREAD_MUTEX_INITIALIZER};
    fx_read_options reading = {.ctx = &self->caller.ctx, .keys = &self->caller.keys};
    fx_status st = fx_caller_init(&self->caller, options, options_size, err);
    if (st == FX_OK)
        st = fx_model_open(&self->model, path, &reading, err);
    if (st == FX_OK)
        st = fx_require_order(self->model, err);
    if (st == FX_OK && self->caller.bases && fx_lacks_base(self->model))
        st = supply_bases(self, &reading, err);
    if (st != FX_OK) {
        fx_checkpoint_free(self);
        *checkpoint = NULL;
    }
    return st;
}

size_t fx_checkpoint_count(const fx_checkpoint *checkpoint)
{
    return checkpoint->model->count;
}

int32_t fx_checkpoint_round(const fx_checkpoint *checkpoint)
{
    return checkpoint->model->round;
}

fx_array fx_checkpoint_describe(const fx_checkpoint *checkpoint, size_t index)
{
    const fx_model *model = checkpoint->model;
    return index < model->count ? fx_array_describing(&model->tensors[index]) : (fx_array){0};
}

fx_status fx_require_base(const fx_model *model, fx_error *err)
{
    if (!fx_lacks_base(model))
        return FX_OK;
    fx_report_missing_base(model, err);
    return FX_ERR_BASE;
}

fx_status fx_checkpoint_read(fx_checkpoint *checkpoint, size_t index, fx_array **array,
                             fx_error *err)
{
    const fx_model *model = checkpoint->model;
    *array = NULL;
    if (index >= model->count)
        return fx_fail(err, FX_ERR_USAGE, "'%s' has %zu tensors, and so none at index %zu",
                       model->path, model->count, index);
    FX_TRY(fx_require_base(model, err));
    const fx_tensor *tensor = &model->tensors[index];
    pthread_mutex_lock(&checkpoint->reading);
    fx_status st = fx_array_read(array, model, tensor, tensor->dtype, &checkpoint->caller.ctx, err);
    pthread_mutex_unlock(&checkpoint->reading);
    return st;
}

void fx_checkpoint_free(fx_checkpoint *checkpoint)
{
    if (!checkpoint)
        return;
    fx_model_free(checkpoint->model);
    for (size_t i = 0; i < checkpoint->bases.count; i++)
        fx_model_free((fx_model *)checkpoint->bases.offers[i].model);
    fx_caller_release(&checkpoint->caller);
    free(checkpoint);
}
