/* Reads the texts that Keras keeps in the attributes of groups. */
#include "core/formats/keras/file.h"

#ifdef FX_HDF5_LIBRARY
#include "core/base/limits.h"

static bool keep_text(fx_arena *arena, fx_keras_texts *texts, const char *text, size_t size)
{
    const char *copy = fx_arena_copy(arena, text, size);
    const char **items = fx_arena_grow(arena, texts->items, texts->count, sizeof *items);
    if (!copy || !items)
        return false;
    texts->items = items;
    items[texts->count++] = copy;
    return true;
}

static fx_status read_strings(fx_model *model, hid_t attribute, hid_t type, size_t count,
                              fx_keras_texts *texts, fx_error *err)
{
    bool variable = fx_h5.H5Tis_variable_str(type) > 0;
    size_t width = variable ? sizeof(char *) : fx_h5.H5Tget_size(type);
    if (fx_h5.H5Tget_class(type) != H5T_STRING || count > FX_MAX_TENSORS || width > FX_MAX_NAME ||
        count * width > model->size)
        return fx_reject(err, "HDF5 cannot read its list of names");
    void *raw = fx_arena_alloc(&model->arena, count, width);
    if (!raw)
        return fx_out_of_memory(err);
    if (fx_h5.H5Aread(attribute, type, raw) < 0)
        return fx_reject(err, "HDF5 cannot read its list of names");

    bool complete = true;
    for (size_t i = 0; i < count; i++) {
        if (variable) {
            char *text = ((char **)raw)[i];
            complete &= keep_text(&model->arena, texts, text, text ? strlen(text) : 0);
            fx_h5.H5free_memory(text);
        } else {
            complete &= keep_text(&model->arena, texts, (char *)raw + i * width, width);
        }
    }
    return complete ? FX_OK : fx_out_of_memory(err);
}

static fx_status read_attribute(fx_model *model, hid_t group, const char *name,
                                fx_keras_texts *texts, fx_error *err)
{
    hid_t attribute = fx_h5.H5Aopen(group, name, H5P_DEFAULT);
    hid_t type = fx_h5.H5Aget_type(attribute), space = fx_h5.H5Aget_space(attribute);
    hssize_t count = fx_h5.H5Sget_simple_extent_npoints(space);
    fx_status st = count ? read_strings(model, attribute, type, (size_t)count, texts, err) : FX_OK;
    fx_hdf5_close(space);
    fx_hdf5_close(type);
    fx_hdf5_close(attribute);
    return st;
}

/* Keras splits a long list into name0, name1 and so on. */
static fx_status read_pieces(fx_model *model, hid_t group, const char *name, fx_keras_texts *texts,
                             fx_error *err)
{
    for (int number = 0;; number++) {
        fx_label piece = fx_label_printf("%s%d", name, number);
        if (fx_h5.H5Aexists(group, piece.text) <= 0)
            return number ? FX_OK : read_attribute(model, group, name, texts, err);
        FX_TRY(read_attribute(model, group, piece.text, texts, err));
    }
}

fx_status fx_keras_read_texts(fx_model *model, const char *group, const char *attribute,
                              fx_keras_texts *texts, fx_error *err)
{
    const fx_keras_file *keras = model->state;
    hid_t id = fx_h5.H5Gopen2(keras->file, group, keras->group_access);
    *texts = (fx_keras_texts){0};
    fx_status st = read_pieces(model, id, attribute, texts, err);
    fx_hdf5_close(id);
    return fx_wrap(err, st, "group '%s'", group);
}

fx_status fx_keras_find_text(fx_model *model, const char *group, const char *attribute,
                             const char **text, fx_error *err)
{
    fx_keras_texts texts;
    fx_status st = fx_keras_read_texts(model, group, attribute, &texts, &(fx_error){0});
    *text = st == FX_OK && texts.count ? texts.items[0] : NULL;
    return st == FX_ERR_NOMEM ? fx_out_of_memory(err) : FX_OK;
}

#endif
