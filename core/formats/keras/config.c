/* Reads config.json, and lists what Keras's own layers hold. */
#include "core/formats/keras/config.h"

#include <ctype.h>

#include "core/base/limits.h"
#include "core/formats/zip/read.h"

fx_status fx_keras_load_config(const fx_model *model, fx_buf *config, fx_error *err)
{
    fx_zip_entry entry = {0};
    if (model->owned)
        FX_TRY(fx_zip_find(model->owned, FX_KERAS_CONFIG, &entry, err));
    if (entry.name && entry.size > FX_MAX_KERAS_CONFIG)
        return fx_fail_with_hint(err, FX_ERR_DATA, "unzip it, and read " FX_KERAS_WEIGHTS,
                                 "its " FX_KERAS_CONFIG " is past the limit of %d bytes",
                                 FX_MAX_KERAS_CONFIG);
    return entry.name ? fx_zip_load(model->owned, &entry, config, err) : FX_OK;
}

/* Python writes NaN and Infinity, which are not JSON. No number matters here, so each becomes 0. */
static void blank_special_numbers(uint8_t *text, size_t size)
{
    bool in_string = false;
    for (size_t i = 0; i < size; i++) {
        fx_span rest = {text + i, size - i};
        const char *word = text[i] == 'N' ? "NaN" : "Infinity";
        if (text[i] == '"') {
            in_string = !in_string;
        } else if (in_string) {
            i += text[i] == '\\';
        } else if (fx_span_starts_with(rest, word)) {
            memset(text + i, ' ', strlen(word));
            text[i] = '0';
        }
    }
}

fx_status fx_keras_parse_config(json_t **root, fx_span text, fx_error *err)
{
    fx_buf copy = {0};
    json_error_t fault;
    fx_buf_append(&copy, text.data, text.size);
    fx_status st = fx_buf_check(&copy, err);
    if (st == FX_OK) {
        blank_special_numbers(copy.data, copy.size);
        *root = json_loadb((const char *)copy.data, copy.size,
                           JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL, &fault);
        if (!*root)
            st = fx_reject(err, "config.json is not JSON at byte %d", fault.position);
    }
    fx_buf_release(&copy);
    return st;
}

json_t *fx_keras_setting(const json_t *layer, const char *key)
{
    return json_object_get(json_object_get(layer, "config"), key);
}

fx_label fx_keras_class(const json_t *layer)
{
    fx_label class = {""};
    const unsigned char *name =
        (const unsigned char *)json_string_value(json_object_get(layer, "class_name"));
    for (size_t i = 0, size = 0; name && name[i] && size + 2 < sizeof class.text; i++) {
        if (i && isupper(name[i]) && (islower(name[i - 1]) || islower(name[i + 1])))
            class.text[size++] = '_';
        class.text[size++] = (char)tolower(name[i]);
    }
    return class;
}

fx_label fx_keras_unnumbered(const char *name)
{
    const char *mark = strrchr(name, '_');
    bool is_numbered = mark && mark[1] && !mark[1 + strspn(mark + 1, "0123456789")];
    return fx_label_printf("%.*s", (int)(is_numbered ? (size_t)(mark - name) : strlen(name)), name);
}

#define WITH_KERNEL                                                                               \
    "dense einsum_dense conv1d conv2d conv3d conv1d_transpose conv2d_transpose conv3d_transpose " \
    "depthwise_conv1d depthwise_conv2d query_dense key_dense gate_dense value_dense output_dense"
#define SEPARABLE "separable_conv1d separable_conv2d"
#define CELLS "cell lstm_cell gru_cell simple_rnn_cell"
#define NORMS "layer_normalization group_normalization"

const char *fx_keras_weight_names(const char *class, const json_t *layer, size_t count)
{
    static const struct {
        const char *classes;
        size_t count;
        const char *names;
        const char *without; /* The setting that must be false. */
    } known[] = {
        {WITH_KERNEL, 2, "kernel bias", NULL},
        {WITH_KERNEL, 1, "kernel", NULL},
        {SEPARABLE, 3, "depthwise_kernel pointwise_kernel bias", NULL},
        {SEPARABLE, 2, "depthwise_kernel pointwise_kernel", NULL},
        {CELLS, 3, "kernel recurrent_kernel bias", NULL},
        {CELLS, 2, "kernel recurrent_kernel", NULL},
        {"batch_normalization", 4, "gamma beta moving_mean moving_variance", NULL},
        {"batch_normalization", 3, "beta moving_mean moving_variance", "scale"},
        {"batch_normalization", 3, "gamma moving_mean moving_variance", "center"},
        {"batch_normalization", 3, "0 moving_mean moving_variance", NULL},
        {"batch_normalization", 2, "moving_mean moving_variance", NULL},
        {NORMS, 2, "gamma beta", NULL},
        {NORMS, 1, "beta", "scale"},
        {NORMS, 1, "gamma", "center"},
        {"normalization", 3, "mean variance count", NULL},
        {"embedding", 1, "embeddings", NULL},
        {"p_re_lu", 1, "alpha", NULL},
    };
    for (size_t i = 0; class[0] && i < FX_COUNT(known); i++)
        if (known[i].count == count && fx_word_in(class, known[i].classes) &&
            (!known[i].without || json_is_false(fx_keras_setting(layer, known[i].without))))
            return known[i].names;
    return NULL;
}

size_t fx_keras_attribute_rank(const char *attribute)
{
    static const char *const order[] = {"forward_layer", "backward_layer", "query_dense",
                                        "key_dense",     "gate_dense",     "value_dense",
                                        "output_dense"};
    for (size_t i = 0; i < FX_COUNT(order); i++)
        if (fx_streq(attribute + (attribute[0] == '_'), order[i]))
            return i + 1;
    return 0;
}
