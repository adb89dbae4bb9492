/* Parses and writes .npy headers. */
#include "core/formats/numpy/header.h"

#include <ctype.h>
#include <inttypes.h>

#define MAGIC "\x93NUMPY"

bool fx_numpy_has(fx_dtype dtype)
{
    return !fx_dtype_is_float(dtype) || dtype == FX_F16 || dtype == FX_F32 || dtype == FX_F64;
}

static fx_label type_code(fx_dtype dtype)
{
    return fx_label_printf("%c%zu", fx_dtypes[dtype].kind, fx_dtype_size(dtype));
}

void fx_npy_append_header(fx_buf *out, const fx_tensor *tensor)
{
    enum { PREFIX_SIZE = 10, ALIGNMENT = 64 };
    fx_buf_append(out, MAGIC "\1\0\0\0", PREFIX_SIZE);
    fx_buf_printf(out, "{'descr': '%c%s', 'fortran_order': False, 'shape': (",
                  fx_dtype_size(tensor->dtype) == 1 ? '|' : '<', type_code(tensor->dtype).text);
    for (size_t i = 0; i < tensor->rank; i++)
        fx_buf_printf(out, "%s%" PRIu64, i ? ", " : "", tensor->shape[i]);
    fx_buf_puts(out, tensor->rank == 1 ? ",), }" : "), }");
    fx_buf_fill(out, ' ', -(out->size + 1) % ALIGNMENT);
    fx_buf_puts(out, "\n");
    if (!out->failed)
        fx_store(out->data + PREFIX_SIZE - 2, out->size - PREFIX_SIZE, 2);
}

/* Takes the token if it is next, after any white space. */
static bool accept(fx_cursor *text, const char *token)
{
    while (text->left && isspace(text->data[0]))
        fx_take(text, 1);
    bool next = fx_span_starts_with((fx_span){text->data, text->left}, token);
    fx_take(text, next ? strlen(token) : 0);
    return next;
}

static bool take_string(fx_cursor *text, fx_label *string)
{
    int quote = accept(text, "'") ? '\'' : accept(text, "\"") ? '"' : '\0';
    const uint8_t *end = quote ? memchr(text->data, quote, text->left) : NULL;
    if (!end)
        return false;
    *string = fx_label_printf("%.*s", (int)(end - text->data), (const char *)text->data);
    fx_take(text, (size_t)(end - text->data) + 1);
    return true;
}

static bool take_shape(fx_cursor *text, fx_npy_header *header)
{
    header->rank = 0;
    if (!accept(text, "("))
        return false;
    while (!accept(text, ")")) {
        uint64_t size = 0;
        if (header->rank == FX_MAX_RANK || !text->left || !isdigit(text->data[0]))
            return false;
        while (text->left && isdigit(text->data[0]))
            size = FX_MIN(size, FX_MAX_VALUES) * 10 + (fx_take_number(text, 1) - '0');
        header->shape[header->rank++] = size;
        accept(text, "L"); /* Python 2 */
        if (!accept(text, ","))
            return accept(text, ")");
    }
    return true;
}

fx_status fx_npy_read_type(fx_npy_header *header, const char *code, fx_error *err)
{
    header->big_endian = code[0] == '>';
    const char *bare = code + (code[0] && strchr("<>|=", code[0]));
    for (int i = 0; i < FX_DTYPE_COUNT; i++) {
        header->dtype = (fx_dtype)i;
        if (fx_numpy_has(header->dtype) && fx_streq(bare, type_code(header->dtype).text))
            return FX_OK;
    }
    header->unsupported = true;
    header->is_pickle = bare[0] == 'O';
    return fx_fail_with_hint(
        err, FX_ERR_DATA, "save each numeric array under a name of its own",
        bare[0] == 'O' ? "it is an object array ('%s'), which is a pickle, and fx never runs one"
                       : "its dtype '%s' is not a plain number",
        code);
}

static fx_status malformed(fx_error *err)
{
    return fx_reject(err, "its .npy header is malformed");
}

fx_status fx_npy_parse(fx_npy_header *header, fx_span start, fx_error *err)
{
    fx_cursor bytes = fx_cursor_over(start);
    *header = (fx_npy_header){0};
    bool is_npy = fx_span_equal(fx_take(&bytes, strlen(MAGIC)), fx_span_of(MAGIC));
    uint64_t version = fx_take_number(&bytes, 2);
    fx_cursor text = fx_cursor_over(fx_take(&bytes, fx_take_number(&bytes, version == 1 ? 2 : 4)));
    header->size = start.size - bytes.left;
    if (!is_npy || version < 1 || version > 3 || bytes.overrun || !accept(&text, "{"))
        return malformed(err);

    fx_label key, code = {"structured"};
    unsigned keys_seen = 0;
    for (; !accept(&text, "}"); accept(&text, ",")) {
        if (!take_string(&text, &key) || !accept(&text, ":"))
            return malformed(err);
        if (fx_streq(key.text, "descr")) {
            take_string(&text, &code);
            FX_TRY(fx_npy_read_type(header, code.text, err));
            keys_seen |= 1;
        } else if (fx_streq(key.text, "shape") && take_shape(&text, header)) {
            keys_seen |= 2;
        } else {
            header->fortran_order = accept(&text, "True");
            if (!fx_streq(key.text, "fortran_order") ||
                !(header->fortran_order || accept(&text, "False")))
                return malformed(err);
            keys_seen |= 4;
        }
    }
    return keys_seen == 7 ? FX_OK : malformed(err);
}

fx_status fx_npy_add(fx_model *model, const char *name, const fx_npy_header *header,
                     const fx_zip_entry *entry, uint64_t offset, uint64_t size, fx_error *err)
{
    fx_tensor tensor = {
        .name = name, .dtype = header->dtype, .rank = header->rank, .shape = header->shape};
    FX_TRY(fx_tensor_count_values(&tensor, err));
    if (size != fx_tensor_size(&tensor))
        return fx_reject(err, "it has %" PRIu64 " bytes of data, but its shape %s needs %" PRIu64,
                         size, fx_tensor_shape_label(&tensor).text, fx_tensor_size(&tensor));

    uint64_t strides[FX_MAX_RANK];
    for (size_t i = 0; i < header->rank; i++)
        strides[i] = i ? strides[i - 1] * header->shape[i - 1] : 1;
    return fx_zip_add_array(
        model, tensor,
        (fx_zip_array){*entry, offset, header->fortran_order ? strides : NULL, header->big_endian},
        err);
}
