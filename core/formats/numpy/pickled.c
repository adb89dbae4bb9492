/* Each of NumPy's three ways to pickle values names a dtype, a shape and some bytes. */
#include "core/formats/numpy/pickled.h"

#include "core/formats/numpy/header.h"
#include "core/formats/pickle/tokens.h"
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

/* An array that is not of numbers becomes an omission, and `header->unsupported`. */
static fx_status describe(fx_model *model, const char *name, const fx_py *value,
                          fx_npy_header *header, fx_error *err)
{
    parts array = parts_of(value);
    *header = (fx_npy_header){.fortran_order = array.fortran_order, .rank = array.shape->count};
    if (header->rank > FX_MAX_RANK || !fx_py_sizes(array.shape, header->shape))
        return fx_reject(err, "its shape is malformed");
    header->unsupported = fx_py_item(value->argument, 4)->count > 0;
    if (header->unsupported)
        return fx_model_omit(
            model,
            (fx_omission){name, "its axes are stored in neither C nor Fortran order",
                          "apply numpy.ascontiguousarray to it, and save it again"},
            err);
    fx_label code = fx_label_printf("%s%s", fx_py_item(array.dtype->attributes, 1)->text,
                                    fx_py_item(array.dtype->argument, 0)->text);
    if (fx_npy_read_type(header, code.text, err) != FX_OK)
        return fx_model_omit(model, (fx_omission){name, err->message, err->hint}, err);
    return FX_OK;
}

fx_status fx_add_pickled_array(fx_model *model, const char *name, const fx_py *value,
                               uint64_t *room, fx_error *err)
{
    fx_npy_header header;
    FX_TRY(describe(model, name, value, &header, err));
    if (header.unsupported)
        return FX_OK;

    fx_span bytes;
    FX_TRY(keep_bytes(model, parts_of(value).bytes, room, &bytes, err));
    fx_input *input = FX_NEW(&model->arena, fx_input, 1);
    if (!input)
        return fx_out_of_memory(err);
    *input = fx_input_over(bytes);
    fx_zip_entry entry = fx_zip_loose(model, "its pickle", input, 0, bytes.size);
    return fx_npy_add(model, name, &header, &entry, 0, bytes.size, err);
}

/* A pickle in which the first long run of bytes is made empty. */
typedef struct {
    uint8_t code[FX_MAX_ARRAY_PICKLE];
    size_t size, gap_at;
    uint64_t gap_size;
} outline;

static void cut_gap(outline *o)
{
    fx_cursor code = fx_cursor_over((fx_span){o->code, o->size});
    for (fx_pickle_token token; code.left && !code.overrun; fx_pickle_next(&code, &token)) {
        unsigned opcode = code.data[0];
        size_t at = o->size - code.left + 1, width = opcode == PICKLE_BINBYTES ? 4 : 8;
        if (code.left > width && (opcode == PICKLE_BINBYTES || opcode == PICKLE_BINBYTES8 ||
                                  opcode == PICKLE_BYTEARRAY8)) {
            o->gap_size = fx_load(o->code + at, width);
            o->gap_at = at + width;
            memset(o->code + at, 0, width);
            return;
        }
    }
}

static fx_status read_outline(outline *o, const fx_zip_entry *entry, fx_error *err)
{
    *o = (outline){.size = FX_MIN(entry->size, sizeof o->code)};
    FX_TRY(fx_input_read(entry->source, entry->start, o->code, o->size, err));
    cut_gap(o);
    if (o->gap_size > entry->size - o->gap_at)
        return fx_reject(err, "its pickle is cut short");
    if (entry->size - o->gap_size > sizeof o->code)
        return fx_reject(err, "its pickle has more than the limit of %d bytes beside the values",
                         FX_MAX_ARRAY_PICKLE);
    o->size = entry->size - o->gap_size;
    return fx_input_read(entry->source, entry->start + o->gap_at + o->gap_size, o->code + o->gap_at,
                         o->size - o->gap_at, err);
}

static fx_status add_outlined(fx_model *model, const char *name, const fx_py *value,
                              const outline *o, const fx_zip_entry *entry, fx_error *err)
{
    if (!fx_py_is_array(value) && !fx_py_is_scalar(value))
        return fx_model_omit(model,
                             (fx_omission){name, "it is a pickle of something other than an array",
                                           "make the task runner give NumPy arrays"},
                             err);
    fx_npy_header header;
    FX_TRY(describe(model, name, value, &header, err));
    if (header.unsupported)
        return FX_OK;
    const fx_py *bytes = parts_of(value).bytes;
    size_t at = bytes->kind == FX_PY_BYTES ? (uintptr_t)bytes->data - (uintptr_t)o->code : SIZE_MAX;
    if (at > o->size || (o->gap_at && at != o->gap_at))
        return fx_reject(err, "its pickle does not have the values as plain bytes");
    return fx_npy_add(model, name, &header, entry, at, o->gap_size + fx_py_span(bytes).size, err);
}

fx_status fx_add_lone_pickle(fx_model *model, const char *name, const fx_input *source,
                             uint64_t start, uint64_t size, fx_error *err)
{
    fx_zip_entry entry = fx_zip_loose(model, "its pickle", source, start, size);
    outline o;
    FX_TRY(read_outline(&o, &entry, err));
    fx_arena arena = {0};
    fx_pickle pickle;
    fx_status st = fx_pickle_read(&pickle, (fx_span){o.code, o.size}, &arena, err);
    if (st == FX_OK)
        st = add_outlined(model, name, pickle.root, &o, &entry, err);
    fx_arena_release(&arena);
    return st;
}
