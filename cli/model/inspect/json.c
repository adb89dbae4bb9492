/* An inspection for scripts. fx-model(1) lists the keys. */
#include "cli/term/json.h"
#include "cli/model/inspect/inspection.h"
#include "cli/term/histogram.h"
#include "core/measure/fingerprint.h"
#include "core/model/metadata.h"
#include "core/model/roles.h"
#include "pipelines/pbuf/appendix.h"
#include "pipelines/pbuf/unpack.h"
#include "pipelines/stages/recipients.h"

static void add_settings(cli_json *json, const fx_pipeline *pipeline)
{
    for (const fx_step *step = pipeline->steps; step < pipeline->steps + pipeline->count; step++) {
        for (size_t i = 0; i < step->stage->setting_count; i++) {
            const fx_setting *setting = &step->stage->settings[i];
            if (step->values[i].given)
                cli_json_literal(json, setting->name,
                                 fx_setting_label(setting, step->values[i].number).text);
        }
    }
}

static void add_pipeline(cli_json *json, const fx_packing *packing)
{
    cli_json_open(json, "pipeline", '{');
    cli_json_string(json, "name", fx_packing_name(packing).text);
    cli_json_string(json, "spec", fx_packing_spec(packing).text);
    cli_json_bool(json, "lossy", packing && packing->lossy);
    cli_json_bool(json, "encrypted", packing && packing->encrypted);

    cli_json_open(json, "settings", '{');
    if (packing && !packing->mixed)
        add_settings(json, &packing->recipe.pipeline);
    cli_json_close(json, '}');

    cli_json_open(json, "key_ids", '[');
    fx_label id;
    for (fx_cursor stanzas = fx_stanzas_of(packing); fx_recipients_next(&stanzas, &id);)
        cli_json_string(json, NULL, id.text);
    cli_json_close(json, ']');
    cli_json_close(json, '}');
}

static void add_base(cli_json *json, const cli_inspection *inspection)
{
    if (!fx_is_difference(inspection->model)) {
        cli_json_string(json, "base", NULL);
        return;
    }
    fx_base_outline base = fx_packing_of(inspection->model)->base;
    cli_json_open(json, "base", '{');
    cli_json_round(json, base.has_round, base.round);
    cli_json_string(json, "fingerprint",
                    inspection->note ? fx_checksum_label(inspection->note->base_checksum).text
                                     : NULL);
    cli_json_close(json, '}');
}

static void add_upload(cli_json *json, const cli_inspection *inspection)
{
    const fx_mask_header *upload = &inspection->upload;
    if (!fx_is_masked_upload(inspection->model)) {
        cli_json_string(json, "masked", NULL);
        return;
    }
    cli_json_open(json, "masked", '{');
    if (upload->site_count) {
        cli_json_string(json, "site", fx_key_id_label(upload->ids[upload->place]).text);
        cli_json_open(json, "roster", '[');
        for (size_t i = 0; i < upload->site_count; i++)
            cli_json_string(json, NULL, fx_key_id_label(upload->ids[i]).text);
        cli_json_close(json, ']');
        cli_json_number(json, "bits", upload->bits);
        cli_json_string(json, "base", fx_fingerprint_label(&upload->base).text);
    }
    cli_json_close(json, '}');
}

static void add_metadata(cli_json *json, const fx_model *model)
{
    if (fx_appendix_is_locked(model)) {
        cli_json_string(json, "metadata", NULL);
        return;
    }
    const char *key;
    json_t *value;
    cli_json_open(json, "metadata", '{');
    json_object_foreach (model->metadata, key, value)
        cli_json_string(json, key, json_string_value(value));
    cli_json_close(json, '}');
}

static void add_integers(cli_json *json, const char *key, const uint64_t *numbers, size_t count)
{
    cli_json_open(json, key, '[');
    for (size_t i = 0; i < count; i++)
        cli_json_count(json, NULL, numbers[i]);
    cli_json_close(json, ']');
}

static void add_statistics(cli_json *json, const fx_statistics *s)
{
    cli_json_number(json, "min", s->min);
    cli_json_number(json, "max", s->max);
    cli_json_number(json, "mean", s->mean);
    cli_json_number(json, "std", fx_statistics_deviation(s));
    cli_json_count(json, "zeros", s->zeros);
    cli_json_count(json, "nonfinite", s->nans + s->infinities);
    cli_json_count(json, "nan", s->nans);
    cli_json_count(json, "inf", s->infinities);
}

static void add_tensor(cli_json *json, const cli_inspection *inspection, size_t position)
{
    const fx_tensor *tensor = &inspection->shown->tensors[position];
    cli_json_open(json, NULL, '{');
    cli_json_string(json, "name", tensor->name);
    add_integers(json, "shape", tensor->shape, tensor->rank);
    cli_json_string(json, "dtype", fx_dtype_name(tensor->dtype));
    cli_json_string(json, "role", fx_role_name(tensor->role));
    cli_json_count(json, "bytes", tensor->stored_size);
    if (inspection->statistics)
        add_statistics(json, &inspection->statistics[position]);
    else if (tensor == inspection->drawn)
        add_statistics(json, &inspection->drawn_statistics);
    if (tensor == inspection->drawn)
        add_integers(json, "histogram", inspection->large_bins, CLI_LARGE_BINS);
    cli_json_close(json, '}');
}

fx_status cli_print_inspection_json(const cli_inspection *inspection, fx_error *err)
{
    const fx_model *model = inspection->model;
    cli_json json = cli_json_object();
    cli_json_string(&json, "path", model->path);
    cli_json_string(&json, "format", model->format);
    cli_json_count(&json, "size", model->size);
    cli_json_count(&json, "raw_size", fx_model_raw_size(model));
    cli_json_round(&json, model->has_round, model->round);
    cli_json_count(&json, "parameters", fx_model_values(model));
    add_pipeline(&json, fx_packing_of(model));
    add_base(&json, inspection);
    add_upload(&json, inspection);
    add_metadata(&json, model);
    cli_json_open(&json, "also_holds", '[');
    for (size_t i = 0; i < model->extra_count; i++) {
        cli_json_open(&json, NULL, '{');
        cli_json_string(&json, "name", model->extras[i].name);
        cli_json_string(&json, "kind", model->extras[i].kind);
        cli_json_close(&json, '}');
    }
    cli_json_close(&json, ']');
    cli_json_open(&json, "tensors", '[');
    for (size_t i = 0; i < inspection->shown->count; i++)
        add_tensor(&json, inspection, i);
    cli_json_close(&json, ']');
    return cli_json_print(&json, err);
}
