/* PEFT's adapter_config.json, which gives an adapter's factors their meaning. */
#ifndef FX_PIPELINES_ROUNDS_ADAPTERS_CONFIG_H
#define FX_PIPELINES_ROUNDS_ADAPTERS_CONFIG_H

#include "core/base/json.h"
#include "core/model/model.h"

/* Starts as {0}. Free the root with json_decref. */
typedef struct {
    json_t *root; /* NULL if the model has no config. */
    const char *path;
} fx_adapter_config;

/* What a config says of one module. It changes a weight by `scale` times the factors' product. */
typedef struct {
    const char *name; /* As in the base model. */
    size_t rank;
    double scale;
} fx_adapter_scaling;

/* Refuses a kind of adapter that has no average. */
fx_status fx_adapter_config_read(fx_adapter_config *config, const fx_model *model, fx_arena *arena,
                                 fx_error *err);
/* The same from its text, once it has a path. */
fx_status fx_adapter_config_parse(fx_adapter_config *config, fx_span text, fx_error *err);
/* Refuses two adapters that are not for one base model. */
fx_status fx_adapter_config_check_like(const fx_adapter_config *config,
                                       const fx_adapter_config *first, fx_error *err);
/* The name of its initialisation, if that took a part out of the base model's weights; or NULL. */
const char *fx_adapter_config_changed_base(const fx_adapter_config *config);

/* Fills in the rank and the scale for each name. */
fx_status fx_adapter_config_look_up(const fx_adapter_config *config, fx_adapter_scaling *modules,
                                    size_t count, fx_error *err);
/* The reverse: changes the config so that it says this. */
fx_status fx_adapter_config_restate(fx_adapter_config *config, const fx_adapter_scaling *modules,
                                    size_t count, fx_error *err);
/* NULL if memory runs out. */
const char *fx_adapter_config_text(const fx_adapter_config *config, fx_arena *arena);

#endif
