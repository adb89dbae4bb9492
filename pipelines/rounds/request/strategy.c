/* Finds methods and optimizers by name, and holds their settings to their tables. */
#include "pipelines/rounds/request/strategy.h"

#include <float.h>
#include <math.h>
#include <strings.h>

static const fx_method *const methods[] = {&fx_method_weighted_average, &fx_method_median,
                                           &fx_method_geometric_median, &fx_method_trimmed_mean};

static const fx_setting round_settings[FX_ROUND_SETTINGS] = {
    [FX_CLIP] = {"clip", FX_SETTING_NUMBER, FX_POSITIVE,
                 .help = "scale each site's update from the base down to this norm"},
    [FX_UPDATES] = {"updates", FX_SWITCH, .help = "the sites are plain differences from the base"},
    [FX_PARTIAL] = {"partial", FX_SWITCH,
                    .help = "average each tensor over the sites that have it"},
    [FX_BAD_SITES] = {"bad_sites", FX_SETTING_TEXT, 0, FX_KEEP_BAD_SITES,
                      .words = FX_WORDS("refuse", "skip", "keep"),
                      .help = "refuse (the default), skip or keep sites that look wrong"},
    [FX_RANK] = {"rank", FX_SETTING_INTEGER, 1, FX_FULL_RANK, .words = FX_WORDS("full"),
                 .help = "of the LoRA result, or full (default: the sites' largest)"},
};

/* What the round itself, each method and each optimizer have in common. */
typedef struct {
    const char *name;
    const fx_setting *settings;
    size_t count;
} owner;

static const owner the_round = {"a round", round_settings, FX_ROUND_SETTINGS};

static owner method_owner(const fx_method *method)
{
    return (owner){method->name, method->settings, method->setting_count};
}

static owner optimizer_owner(const fx_optimizer *optimizer)
{
    return (owner){optimizer->name, optimizer->settings, optimizer->setting_count};
}

/* The methods, and then the optimizers, whose empty row ends both. */
static owner owner_at(size_t index)
{
    return index < FX_COUNT(methods) ? method_owner(methods[index])
                                     : optimizer_owner(&fx_optimizers[index - FX_COUNT(methods)]);
}

const char *fx_method_name(size_t index)
{
    return index < FX_COUNT(methods) ? methods[index]->name : NULL;
}

const char *fx_optimizer_name(size_t index)
{
    return fx_optimizers[index].name;
}

static fx_status find_row(const char *kind, const char *(*name_at)(size_t), const char *name,
                          size_t *row, fx_error *err)
{
    fx_line known = {""};
    for (*row = 0; name_at(*row); ++*row) {
        if (strcasecmp(name, name_at(*row)) == 0)
            return FX_OK;
        fx_line_add(&known, ", ", "%s", name_at(*row));
    }
    return fx_fail_with_hint(err, FX_ERR_USAGE, FX_HINT("use one of: %s", known.text),
                             "there is no %s '%s'", kind, name);
}

static void take_defaults(double *values, owner of)
{
    for (size_t i = 0; i < of.count; i++)
        values[i] = of.settings[i].fallback;
}

fx_status fx_strategy_choose_method(fx_strategy *strategy, const char *name, fx_error *err)
{
    size_t row = 0;
    if (name)
        FX_TRY(find_row("method", fx_method_name, name, &row, err));
    strategy->method = methods[row];
    take_defaults(strategy->method_settings, method_owner(strategy->method));
    return FX_OK;
}

fx_status fx_strategy_choose_optimizer(fx_strategy *strategy, const char *name, fx_error *err)
{
    size_t row;
    FX_TRY(find_row("optimizer", fx_optimizer_name, name, &row, err));
    strategy->optimizer = &fx_optimizers[row];
    take_defaults(strategy->optimizer_settings, optimizer_owner(strategy->optimizer));
    return FX_OK;
}

fx_status fx_strategy_choose_dtype(fx_strategy *strategy, const char *name, fx_error *err)
{
    fx_dtype *dtype = &strategy->dtype;
    strategy->has_dtype = name != NULL;
    if (!name || (fx_dtype_find(name, dtype) && fx_dtype_is_float(*dtype) && *dtype != FX_F8_E8M0))
        return FX_OK;
    return fx_fail(err, FX_ERR_USAGE, "%s must be a float, such as float32 or bfloat16, not '%s'",
                   fx_option("dtype"), name);
}

static const fx_setting *find_setting(owner of, const char *name)
{
    for (size_t i = 0; i < of.count; i++)
        if (fx_streq(of.settings[i].name, name))
            return &of.settings[i];
    return NULL;
}

static bool is_in_range(const fx_setting *setting, double value)
{
    bool takes_it = setting->type == FX_SETTING_NUMBER ||
                    (setting->type == FX_SETTING_INTEGER && value == floor(value));
    return takes_it && value >= setting->min && value <= setting->max;
}

static fx_status parse(const fx_setting *setting, const char *text, const char *option,
                       double *value, fx_error *err)
{
    if (fx_parse_number(text, value) && is_in_range(setting, *value)) {
        *value += 0.0; /* So that -0 is 0. */
        return FX_OK;
    }
    fx_line range = {""};
    if (setting->type == FX_SETTING_INTEGER)
        fx_line_add(&range, "", "a whole number from %g", setting->min);
    else if (setting->max == DBL_MAX)
        fx_line_add(&range, "", "a number above 0");
    else if (setting->type == FX_SETTING_NUMBER)
        fx_line_add(&range, "", "at least %g and under %g", setting->min, setting->max);
    size_t count = 0;
    while (setting->words && setting->words[count])
        count++;
    for (size_t i = 0; i < count; i++) {
        *value = setting->max - (double)(count - 1 - i);
        if (strcasecmp(text, setting->words[i]) == 0)
            return FX_OK;
        fx_line_add(&range, " or ", "%s", setting->words[i]);
    }
    return fx_fail(err, FX_ERR_USAGE, "%s must be %s, not %s", fx_option(option), range.text, text);
}

static fx_status refuse_setting(const char *name, const char *option, fx_error *err)
{
    fx_line takers = {""};
    const char *kind = NULL;
    for (size_t i = 0; owner_at(i).name; i++)
        if (find_setting(owner_at(i), name)) {
            fx_line_add(&takers, " or ", "%s", owner_at(i).name);
            kind = i < FX_COUNT(methods) ? "method" : "optimizer";
        }
    if (!kind)
        return fx_fail(err, FX_ERR_USAGE, "no method or optimizer has the setting '%s'", name);
    return fx_fail_with_hint(err, FX_ERR_USAGE, FX_HINT("leave it out, or choose that %s", kind),
                             "%s is for the %s %s", fx_option(option), kind, takers.text);
}

fx_status fx_strategy_set(fx_strategy *strategy, const char *name, const char *text,
                          const char *option, fx_error *err)
{
    const fx_method *method = strategy->method;
    const fx_optimizer *optimizer = strategy->optimizer;
    const struct {
        owner of;
        double *values;
    } tables[] = {
        {method ? the_round : (owner){0}, strategy->settings},
        {method ? method_owner(method) : (owner){0}, strategy->method_settings},
        {optimizer ? optimizer_owner(optimizer) : (owner){0}, strategy->optimizer_settings},
    };
    for (size_t i = 0; i < FX_COUNT(tables); i++) {
        const fx_setting *found = find_setting(tables[i].of, name);
        if (found)
            return parse(found, text, option, tables[i].values + (found - tables[i].of.settings),
                         err);
    }
    return refuse_setting(name, option, err);
}

fx_line fx_strategy_help(const char *name)
{
    const fx_setting *setting = find_setting(the_round, name);
    fx_line help = {""}, defaults = {""};
    for (size_t i = 0; owner_at(i).name; i++) {
        const fx_setting *found = find_setting(owner_at(i), name);
        if (!found)
            continue;
        if (setting && setting->fallback == found->fallback)
            fx_line_add(&defaults, ", ", "%s", owner_at(i).name);
        else
            fx_line_add(&defaults, "; ", "%g for %s", found->fallback, owner_at(i).name);
        setting = found;
    }
    fx_line_add(&help, "", "%s", setting ? setting->help : "");
    if (defaults.text[0] && setting && setting->type != FX_SETTING_BOOLEAN)
        fx_line_add(&help, " ", "(default: %s)", defaults.text);
    return help;
}
