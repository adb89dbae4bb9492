/* Finds the arrays in the pickle of a saved round. */

#include "core/formats/numpy/header.h"
#include "core/formats/numpy/pickled.h"

static bool is_numeric(const fx_py *value)
{
    return fx_py_is_array(value) || fx_py_is_scalar(value);
}

static fx_py *tensors_of(const fx_py *value)
{
    bool is_parameters = value->kind == FX_PY_CALL && fx_starts_with(value->text, "flwr.") &&
                         fx_ends_with(value->text, ".Parameters");
    return is_parameters ? fx_py_get(value->attributes, "tensors") : NULL;
}

/* The values stay in the file. */
static fx_status add_parameters(fx_model *model, const fx_py *tensors, const fx_zip_entry *entry,
                                fx_span member, fx_error *err)
{
    for (size_t i = 0; i < tensors->count; i++) {
        fx_span bytes = fx_py_span(tensors->items[i]);
        uintptr_t offset = (uintptr_t)bytes.data - (uintptr_t)member.data;
        fx_npy_header header;
        fx_status st = offset < member.size ? fx_npy_parse(&header, bytes, err)
                                            : fx_reject(err, "it is not the bytes of an array");
        if (st == FX_OK)
            st = fx_npy_add(model, fx_positional_name(i).text, &header, entry, offset + header.size,
                            bytes.size - header.size, err);
        FX_TRY(fx_wrap(err, st, "tensor %zu of its Parameters", i));
    }
    return FX_OK;
}

static fx_status add_objects(fx_model *model, const fx_py *objects, const fx_zip_entry *entry,
                             fx_span member, fx_error *err)
{
    const fx_py *tensors = NULL;
    size_t rounds = 0, arrays = 0;
    for (size_t i = 0; i < objects->count; i++) {
        const fx_py *found = tensors_of(objects->items[i]);
        tensors = found ? found : tensors;
        rounds += found != NULL;
        arrays += is_numeric(objects->items[i]);
    }
    if (rounds == 1)
        return add_parameters(model, tensors, entry, member, err);
    uint64_t room = FX_MAX_PICKLE_REPEATS * member.size;
    for (size_t i = 0; arrays == objects->count && i < arrays; i++)
        FX_TRY(
            fx_add_pickled_array(model, fx_positional_name(i).text, objects->items[i], &room, err));
    return FX_OK;
}

/* As from numpy.save(FILE, weights_by_name). */
static fx_status add_dict(fx_model *model, const fx_py *dict, fx_span member, fx_error *err)
{
    for (size_t i = 0; i + 1 < dict->count; i += 2)
        if (dict->items[i]->kind != FX_PY_TEXT || !is_numeric(dict->items[i + 1]))
            return FX_OK;
    uint64_t room = FX_MAX_PICKLE_REPEATS * member.size;
    for (size_t i = 0; i + 1 < dict->count; i += 2) {
        const char *name = dict->items[i]->text;
        fx_status st = fx_add_pickled_array(model, name, dict->items[i + 1], &room, err);
        FX_TRY(fx_wrap(err, st, "entry '%.200s'", name));
    }
    return FX_OK;
}

static fx_status read_member(fx_model *model, const fx_zip_entry *entry, fx_buf *member,
                             fx_arena *arena, fx_error *err)
{
    if (entry->size > FX_MAX_FLOWER_ROUND)
        return fx_fail_with_hint(err, FX_ERR_DATA, "save it as numpy.savez(NEW, *arrays)",
                                 "its pickle is larger than the limit of %lld bytes",
                                 FX_MAX_FLOWER_ROUND);
    FX_TRY(fx_zip_load(model, entry, member, err));
    fx_npy_header header;
    fx_pickle pickle;
    if (fx_npy_parse(&header, fx_buf_span(member), err) == FX_OK || !header.is_pickle)
        return FX_OK;
    err->hint[0] = '\0';
    FX_TRY(fx_pickle_read(
        &pickle, (fx_span){member->data + header.size, member->size - header.size}, arena, err));
    const fx_py *objects = fx_py_objects(pickle.root);
    /* In an npz, a dict is the metrics of the round. */
    bool is_lone_dict = entry->source && objects->count == 1 && fx_py_is_dict(objects->items[0]);
    return is_lone_dict ? add_dict(model, objects->items[0], fx_buf_span(member), err)
                        : add_objects(model, objects, entry, fx_buf_span(member), err);
}

fx_status fx_read_pickled_arrays(fx_model *model, const fx_zip_entry *entry, fx_error *err)
{
    fx_buf member = {0};
    fx_arena arena = {0};
    fx_status st = read_member(model, entry, &member, &arena, err);
    model->unwritable = model->count ? "a pickle of arrays" : NULL;
    fx_buf_release(&member);
    fx_arena_release(&arena);
    return fx_wrap(err, st, "array '%.200s'", entry->name);
}

/* Any member that is not the round is only something that the file also holds. */
static fx_status find_round(fx_model *model, fx_error *err)
{
    for (size_t i = 0; i < fx_zip_count(model); i++) {
        fx_zip_entry entry;
        size_t tensors = model->count, omissions = model->omission_count;
        FX_TRY(fx_zip_entry_at(model, i, &entry, err));
        FX_TRY(fx_read_pickled_arrays(model, &entry, err));
        if (model->count == tensors) {
            model->omission_count = omissions;
            FX_TRY(fx_model_add_extra(model, (fx_extra){entry.name, "not numbers", false}, err));
        } else if (tensors) {
            return fx_fail_with_hint(err, FX_ERR_DATA, "save each in a file of its own",
                                     "it holds more than one model; the second is '%s'",
                                     entry.name);
        }
    }
    return FX_OK;
}

fx_status fx_read_flower_round(fx_model *model, fx_error *err)
{
    /* Beside named arrays, a pickle is only a part of the model. */
    if (model->count)
        return FX_OK;
    /* So far every member is an omission. That stands only if none of them is a round. */
    fx_omission *members = model->omissions;
    size_t member_count = model->omission_count;
    model->omissions = NULL;
    model->omission_count = 0;
    FX_TRY(find_round(model, err));
    if (!model->count) {
        model->omissions = members;
        model->omission_count = member_count;
        model->extra_count = 0;
    }
    return FX_OK;
}
