/* The index of a model. */
#include "core/model/model.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/base/json.h"
#include "core/base/limits.h"

fx_status fx_tensor_count_values(fx_tensor *tensor, fx_error *err)
{
    if (tensor->rank > FX_MAX_RANK)
        return fx_reject(err, "it has %zu dimensions; the limit is %d", tensor->rank, FX_MAX_RANK);
    /* The other dimensions of an empty tensor are bounded too: strides are made from them. */
    uint64_t product = 1;
    bool empty = false;
    for (size_t i = 0; i < tensor->rank; i++) {
        empty |= tensor->shape[i] == 0;
        if (__builtin_mul_overflow(product, FX_MAX(tensor->shape[i], 1), &product) ||
            product > FX_MAX_VALUES)
            return fx_reject(err, "its shape %s is past the limit of 2^40 values",
                             fx_tensor_shape_label(tensor).text);
    }
    tensor->count = empty ? 0 : product;
    return FX_OK;
}

fx_status fx_tensor_check_name(const char *name, fx_error *err)
{
    if (strlen(name) > FX_MAX_NAME)
        return fx_reject(err, "a name is longer than the limit of %d bytes", FX_MAX_NAME);
    return fx_utf8_valid(fx_span_of(name)) ? FX_OK : fx_reject(err, "a name is not UTF-8");
}

fx_label fx_positional_name(size_t position)
{
    return fx_label_printf("arr_%zu", position);
}

bool fx_tensor_same_shape(const fx_tensor *a, const fx_tensor *b)
{
    return a->rank == b->rank &&
           (a->rank == 0 || memcmp(a->shape, b->shape, a->rank * sizeof *a->shape) == 0);
}

fx_label fx_tensor_shape_label(const fx_tensor *tensor)
{
    fx_label label = {"["};
    size_t used = 1, shown = 0;
    for (; shown < tensor->rank && used < sizeof label.text - 32; shown++)
        used += (size_t)snprintf(label.text + used, sizeof label.text - used, "%s%" PRIu64,
                                 shown ? ", " : "", tensor->shape[shown]);
    snprintf(label.text + used, sizeof label.text - used, shown < tensor->rank ? ", ...]" : "]");
    return label;
}

static const fx_model_class plain_model = {.open = fx_reader_open_plain};

fx_status fx_model_new(fx_model **model, const char *path, fx_error *err)
{
    *model = calloc(1, sizeof **model);
    if (!*model)
        return fx_out_of_memory(err);
    (*model)->class = &plain_model;
    (*model)->path = fx_arena_strdup(&(*model)->arena, path);
    return (*model)->path ? FX_OK : fx_out_of_memory(err);
}

fx_model *fx_model_share(fx_model *model)
{
    model->sharers++;
    return model;
}

void fx_model_free(fx_model *model)
{
    if (!model || model->sharers--)
        return;
    free(model->fingerprint);
    if (model->state && model->class->release)
        model->class->release(model->state);
    fx_model_free(model->owned);
    fx_input_release(&model->input);
    json_decref(model->metadata);
    fx_arena_release(&model->arena);
    free(model);
}

fx_status fx_model_add(fx_model *model, const fx_tensor *tensor, fx_error *err)
{
    fx_tensor copy = *tensor;
    if (model->count == FX_MAX_TENSORS)
        return fx_reject(err, "it has more than the limit of %d tensors", FX_MAX_TENSORS);
    FX_TRY(fx_tensor_check_name(copy.name, err));
    FX_TRY(fx_tensor_count_values(&copy, err));
    copy.role = fx_role_by_name(&copy);

    fx_tensor *tensors = fx_arena_grow(&model->arena, model->tensors, model->count, sizeof copy);
    copy.name = fx_arena_strdup(&model->arena, copy.name);
    copy.shape = fx_arena_copy(&model->arena, copy.shape, copy.rank * sizeof *copy.shape);
    if (!tensors || !copy.name || !copy.shape)
        return fx_out_of_memory(err);
    model->tensors = tensors;
    model->tensors[model->count++] = copy;
    return FX_OK;
}

fx_status fx_model_add_moment(fx_model *model, fx_extent moment, fx_error *err)
{
    fx_extent *all =
        fx_arena_grow(&model->arena, model->moments, model->moment_count, sizeof moment);
    if (!all)
        return fx_out_of_memory(err);
    all[model->moment_count++] = moment;
    model->moments = all;
    return FX_OK;
}

fx_status fx_model_add_extra(fx_model *model, fx_extra extra, fx_error *err)
{
    fx_extra *extras =
        fx_arena_grow(&model->arena, model->extras, model->extra_count, sizeof extra);
    extra.name = fx_arena_strdup(&model->arena, extra.name);
    extra.kind = fx_arena_strdup(&model->arena, extra.kind);
    if (!extras || !extra.name || !extra.kind)
        return fx_out_of_memory(err);
    model->extras = extras;
    model->extras[model->extra_count++] = extra;
    return FX_OK;
}

/* Tensors of one name stay in the order of the file. */
static int compare_names(const void *left, const void *right)
{
    const fx_tensor *a = *(const fx_tensor *const *)left, *b = *(const fx_tensor *const *)right;
    int order = strcmp(a->name, b->name);
    return order ? order : (a > b) - (a < b);
}

fx_status fx_model_sort_names(fx_model *model, const char **repeated, fx_error *err)
{
    model->by_name = FX_NEW(&model->arena, const fx_tensor *, model->count);
    if (!model->by_name)
        return fx_out_of_memory(err);
    for (size_t i = 0; i < model->count; i++) {
        model->by_name[i] = &model->tensors[i];
        model->tensors[i].role = fx_role_by_name(&model->tensors[i]);
    }
    qsort(model->by_name, model->count, sizeof(const fx_tensor *), compare_names);

    *repeated = NULL;
    for (size_t i = 1; i < model->count && !*repeated; i++)
        if (fx_streq(model->by_name[i - 1]->name, model->by_name[i]->name))
            *repeated = model->by_name[i]->name;
    return FX_OK;
}

fx_status fx_model_index_names(fx_model *model, fx_error *err)
{
    const char *repeated;
    FX_TRY(fx_model_sort_names(model, &repeated, err));
    if (repeated)
        return fx_fail_with_hint(err, FX_ERR_DATA, "each tensor needs a name of its own",
                                 "two tensors are named '%s'", repeated);
    return FX_OK;
}

static int compare_to_name(const void *name, const void *entry)
{
    return strcmp(name, (*(const fx_tensor *const *)entry)->name);
}

const fx_tensor *fx_model_find(const fx_model *model, const char *name)
{
    const fx_tensor **found =
        bsearch(name, model->by_name, model->count, sizeof(const fx_tensor *), compare_to_name);
    return found ? *found : NULL;
}

uint64_t fx_model_values(const fx_model *model)
{
    uint64_t total = 0;
    for (size_t i = 0; i < model->count; i++)
        total += model->tensors[i].count;
    return total;
}

uint64_t fx_model_raw_size(const fx_model *model)
{
    uint64_t total = 0;
    for (size_t i = 0; i < model->count; i++)
        total += fx_tensor_size(&model->tensors[i]);
    return total;
}
