/* Each of NumPy's three ways to pickle values names a dtype, a shape and some bytes. */
#include "core/formats/numpy/pickled.h"

#include "core/formats/numpy/header.h"
#include "core/model/omission.h"

static bool calls_numpy(const fx_py *value, const char *function)
{
    return value->kind == FX_PY_CALL && fx_starts_with(value->text, "numpy.") &&
           fx_ends_with(value->text, function);
}

bool fx_py_is_array(const fx_py *value)
{
    return calls_numpy(value, "._reconstruct") || calls_numpy(value, "._frombuffer");
}

bool fx_py_is_scalar(const fx_py *value)
{
    return calls_numpy(value, "multiarray.scalar");
}

typedef struct {
    const fx_py *dtype, *shape, *bytes;
    bool fortran_order;
} parts;

static parts parts_of(const fx_py *value)
{
    static const fx_py no_shape = {.kind = FX_PY_SEQUENCE, .text = ""};
    const fx_py *given = value->argument, *state = value->attributes;
    if (fx_py_is_scalar(value))
        return (parts){fx_py_item(given, 0), &no_shape, fx_py_item(given, 1), false};
    if (calls_numpy(value, "._frombuffer"))
        return (parts){fx_py_item(given, 1), fx_py_item(given, 2), fx_py_item(given, 0),
                       fx_streq(fx_py_item(given, 3)->text, "F")};
    return (parts){fx_py_item(state, 2), fx_py_item(state, 1), fx_py_item(state, 4),
                   fx_py_item(state, 3)->number != 0};
}

fx_py *fx_py_objects(const fx_py *value)
{
    return fx_py_item(fx_py_is_array(value) ? value->attributes : NULL, 4);
}

/* Before protocol 3, bytes are pickled as a call that encodes text as Latin-1. */
static fx_status keep_bytes(fx_model *model, const fx_py *value, uint64_t *room, fx_span *kept,
                            fx_error *err)
{
    bool is_encoded = value->kind == FX_PY_CALL && fx_streq(value->text, "_codecs.encode");
    fx_span stored = fx_py_span(is_encoded ? fx_py_item(value->argument, 0) : value);
    /* A pickle can name the same bytes over and over. */
    if (stored.size > *room)
        return fx_fail_with_hint(err, FX_ERR_DATA, "save the arrays with numpy.savez",
                                 "its pickle repeats its arrays more than %d times over",
                                 FX_MAX_PICKLE_REPEATS);
    *room -= stored.size;
    uint8_t *bytes = fx_arena_copy(&model->arena, stored.data, stored.size);
    if (!bytes)
        return fx_out_of_memory(err);
    *kept = (fx_span){bytes, is_encoded ? 0 : stored.size};
    for (fx_cursor text = fx_cursor_over(stored); is_encoded && text.left;) {
        uint32_t point = fx_utf8_take(&text);
        if (point > UINT8_MAX)
            return fx_reject(err, "its bytes are not Latin-1");
        bytes[kept->size++] = (uint8_t)point;
    }
    return FX_OK;
}

fx_status fx_add_pickled_array(fx_model *model, const char *name, const fx_py *value,
                               uint64_t *room, fx_error *err)
{
    parts array = parts_of(value);
    fx_npy_header header = {.fortran_order = array.fortran_order, .rank = array.shape->count};
    if (header.rank > FX_MAX_RANK || !fx_py_sizes(array.shape, header.shape))
        return fx_reject(err, "its shape is malformed");
    if (fx_py_item(value->argument, 4)->count)
        return fx_model_omit(
            model,
            (fx_omission){name, "its axes are stored in neither C nor Fortran order",
                          "apply numpy.ascontiguousarray to it, and save it again"},
            err);
    fx_label code = fx_label_printf("%s%s", fx_py_item(array.dtype->attributes, 1)->text,
                                    fx_py_item(array.dtype->argument, 0)->text);
    if (fx_npy_read_type(&header, code.text, err) != FX_OK)
        return fx_model_omit(model, (fx_omission){name, err->message, err->hint}, err);

    fx_span bytes;
    FX_TRY(keep_bytes(model, array.bytes, room, &bytes, err));
    fx_input *input = FX_NEW(&model->arena, fx_input, 1);
    if (!input)
        return fx_out_of_memory(err);
    *input = fx_input_over(bytes);
    fx_zip_entry entry = fx_zip_loose(model, "its pickle", input, 0, bytes.size);
    return fx_npy_add(model, name, &header, &entry, 0, bytes.size, err);
}
