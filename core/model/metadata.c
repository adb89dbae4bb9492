/* Copies, joins and prints metadata. */
#include "core/model/metadata.h"

static void replace(fx_model *model, json_t *metadata)
{
    json_decref(model->metadata);
    model->metadata = metadata;
}

void fx_metadata_share(fx_model *model, const fx_model *source)
{
    replace(model, json_incref(source->metadata));
}

static bool take_round(fx_model *model, const char *text)
{
    double round;
    if (!fx_parse_number(text, &round) || round < INT32_MIN || round > INT32_MAX ||
        round != (int32_t)round)
        return false;
    model->has_round = true;
    model->round = (int32_t)round;
    return true;
}

fx_status fx_metadata_update(fx_model *model, const json_t *entries, fx_error *err)
{
    if (!json_object_size(entries))
        return FX_OK;
    json_t *updated = json_object(), *value;
    bool failed = !updated || (model->metadata && json_object_update(updated, model->metadata));
    replace(model, updated);

    const char *key;
    json_object_foreach ((json_t *)entries, key, value) {
        if (!json_is_string(value))
            continue;
        if (fx_streq(key, FX_METADATA_ROUND) && take_round(model, json_string_value(value)))
            json_object_del(updated, key);
        else
            failed |= json_object_set(updated, key, value) != 0;
    }
    return failed ? fx_out_of_memory(err) : FX_OK;
}

fx_status fx_metadata_set(fx_model *model, const char *key, const char *text, fx_error *err)
{
    if (!text && !fx_metadata_get(model, key))
        return FX_OK;
    json_t *changed = model->metadata ? json_copy(model->metadata) : json_object();
    int failed =
        text ? json_object_set_new(changed, key, json_string(text)) : json_object_del(changed, key);
    replace(model, changed);
    return failed ? fx_out_of_memory(err) : FX_OK;
}

fx_status fx_metadata_take_map(fx_model *model, const fx_model *source, fx_error *err)
{
    const char *map = source ? fx_metadata_get(source, FX_METADATA_MAP) : NULL;
    return fx_metadata_set(model, FX_METADATA_MAP, map, err);
}

fx_status fx_metadata_merge(fx_model *model, const fx_model *const *sources, size_t count,
                            fx_error *err)
{
    json_t *agreed = json_object(), *value;
    bool failed = !agreed;
    const char *key;
    json_object_foreach (sources[0]->metadata, key, value) {
        size_t alike = 1;
        while (alike < count && json_equal(value, json_object_get(sources[alike]->metadata, key)))
            alike++;
        failed |= alike == count && json_object_set(agreed, key, value) != 0;
    }
    replace(model, agreed);
    return failed ? fx_out_of_memory(err) : FX_OK;
}

const char *fx_metadata_get(const fx_model *model, const char *key)
{
    return json_string_value(json_object_get(model->metadata, key));
}

bool fx_metadata_matters(const fx_model *model)
{
    const char *framework = fx_metadata_get(model, FX_METADATA_FORMAT);
    size_t implied = framework && fx_streq(framework, FX_DEFAULT_FRAMEWORK);
    return json_object_size(model->metadata) > implied;
}

void fx_metadata_append(fx_buf *out, json_t *metadata)
{
    const char *key, *separator = "";
    json_t *value;
    fx_buf_puts(out, "{");
    json_object_foreach (metadata, key, value) {
        fx_buf_puts(out, separator);
        fx_json_string(out, key);
        fx_buf_puts(out, ":");
        fx_json_string(out, json_string_value(value));
        separator = ",";
    }
    fx_buf_puts(out, "}");
}
