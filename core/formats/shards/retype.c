/* Edits the text, since Python writes configs that are not quite JSON, with Infinity in them. */
#include "core/formats/shards/retype.h"

#include <inttypes.h>

const fx_tensor *fx_first_retyped(const fx_model *model, const fx_model *template)
{
    for (const fx_tensor *t = model->tensors; t < model->tensors + model->count; t++) {
        const fx_tensor *place = fx_model_find(template, t->name);
        if (place && place->dtype != t->dtype)
            return t;
    }
    return NULL;
}

/* The start of the value, if the text starts with this quoted key. */
static const char *value_after(const char *text, const char *key)
{
    static const char blanks[] = " \t\r\n";
    if (!fx_starts_with(text, key))
        return NULL;
    text += strlen(key);
    text += strspn(text, blanks);
    return *text == ':' ? text + 1 + strspn(text + 1, blanks) : NULL;
}

static void retype(const char *text, fx_dtype dtype, uint64_t total_size, fx_buf *out)
{
    while (*text) {
        const char *size = value_after(text, "\"total_size\"");
        const char *name = value_after(text, "\"dtype\"");
        name = name ? name : value_after(text, "\"torch_dtype\"");
        if (size && strspn(size, "0123456789")) {
            fx_buf_printf(out, "\"total_size\": %" PRIu64, total_size);
            text = size + strspn(size, "0123456789");
        } else if (name && (fx_starts_with(name, "\"float") || fx_starts_with(name, "\"bfloat"))) {
            fx_buf_printf(out, "%.*s\"%s", (int)(name - text), text, fx_dtype_name(dtype));
            text = name + 1 + strcspn(name + 1, "\"");
        } else {
            fx_buf_append(out, text++, 1);
        }
    }
}

fx_status fx_copy_retyped(const fx_input *json, fx_dtype dtype, uint64_t total_size,
                          fx_outfile *out, fx_error *err)
{
    fx_buf before = {0}, after = {0};
    fx_status st = fx_input_append(json, 0, json->size, &before, err);
    fx_buf_append(&before, "", 1);
    if (st == FX_OK)
        st = fx_buf_check(&before, err);
    if (st == FX_OK) {
        retype((const char *)before.data, dtype, total_size, &after);
        st = fx_outfile_drain(out, &after, err);
    }
    fx_buf_release(&before);
    fx_buf_release(&after);
    return st;
}
