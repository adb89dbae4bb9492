/* Rules that need no schema: the form of the file, and single values wherever they stand. */
#include "core/base/path.h"
#include "plans/check/check.h"
#include "plans/yaml/scalar.h"

enum { MAX_SECRETS = 100 }; /* Each line with a finding is compared with them all. */

void fx_check_form(fx_check *c, const fx_source *source, const fx_yaml *yaml)
{
    if (yaml->stray_tab.source)
        fx_add_finding(c, FX_ERROR, FX_RULE_SYNTAX, yaml->stray_tab, "use spaces",
                       "a tab character, which PyYAML refuses outside quotes and comments");
    if (yaml->odd_space.source)
        fx_add_finding(c, FX_WARNING, FX_RULE_SYNTAX, yaml->odd_space, FX_ODD_SPACE_HINT,
                       FX_ODD_SPACE_PROBLEM);
    fx_check_silencers(c, source);
    for (size_t i = 0; i < yaml->duplicates.count; i++) {
        const fx_entry *pair = &yaml->duplicates.entries[i];
        fx_add_finding(c, FX_WARNING, FX_RULE_DUPLICATE_KEY, pair->value->at, "remove one of them",
                       "'%s' is given again, and replaces the one on line %u", pair->key->text,
                       pair->key->at.line);
    }
}

bool fx_check_float_as_text(fx_check *c, const fx_node *value, fx_key_type wanted)
{
    double number;
    if (value->kind != FX_NODE_TEXT || !value->plain || !strpbrk(value->text, "eE.") ||
        !fx_parse_number(value->text, &number))
        return false;
    bool wants_whole = wanted == FX_KEY_INT || wanted == FX_KEY_PORT;
    fx_label spelt = fx_format_number(number);
    if (!wants_whole || fx_scalar_kind(spelt.text) != FX_NODE_INT)
        spelt = fx_scalar_spell_float(number);
    fx_severity severity = wanted == FX_KEY_ANY ? FX_WARNING : FX_ERROR;
    fx_add_finding(c, severity, FX_RULE_FLOAT_AS_TEXT, value->at,
                   fx_check_text(c, "write %s, or put it in quotes if it is text", spelt.text),
                   "YAML reads %s as text, not as a number", value->text);
    /* Where any value will do, 12e3 could be a name or a hash. 1e-3 could not. */
    if (wanted != FX_KEY_ANY || strcasestr(value->text, "e-"))
        fx_offer_fix(c, value, spelt.text);
    return true;
}

static void check_template(fx_check *c, const fx_node *template)
{
    const char *text = template->text, *dot = strrchr(text, '.');
    fx_label package = fx_label_printf("%.*s", (int)strcspn(text, "."), text);
    fx_suggestion nearest = {.word = package.text};
    fx_suggest(&nearest, "openfl");
    fx_suggest(&nearest, "fx_pipelines");
    if (dot && nearest.best && nearest.distance < 2 && !fx_streq(nearest.best, package.text))
        fx_add_finding(c, FX_WARNING, FX_RULE_UNKNOWN_CLASS, template->at,
                       fx_check_suggest(c, &nearest, ""),
                       "'%s' is probably not a package that can be imported", package.text);

    if (!dot || !fx_streq(package.text, "src"))
        return;
    const char *src = fx_check_path(c, "src");
    if (!fx_path_is_folder(src) && !c->report->machine) {
        fx_add_finding(c, FX_NOTE, FX_RULE_ABSENT_FILE, (fx_mark){c->plan->source, 1, 1, 0}, "",
                       "there is no %s, so the classes that the plan names there went unchecked",
                       src);
        return;
    }
    const char *module = fx_module_path(c, text);
    if (!fx_path_is_folder(module) && !fx_path_is_file(fx_check_text(c, "%s.py", module)))
        fx_add_finding(c, FX_ERROR, FX_RULE_MISSING_SOURCE, template->at,
                       "correct the module's name, or add the file",
                       "'%s' cannot be imported: there is no %s.py", text, module);
}

/* Elsewhere, 64 hex digits are more likely a checksum than a key. */
static bool is_secret(const char *key, const fx_node *value, bool in_pipeline)
{
    if (!fx_node_is_scalar(value) || value->kind == FX_NODE_NULL)
        return false;
    if (strstr(value->text, FX_SECRET_PREFIX) || strstr(value->text, "PRIVATE KEY-----"))
        return true;
    if (in_pipeline || fx_word_in(key, "key secret_key encryption_key"))
        return fx_key_looks_secret(value->text) ||
               (in_pipeline && fx_word_in(key, "secret passphrase password")) ||
               (in_pipeline && fx_streq(key, "key") && !strchr(value->text, '.'));
    return false;
}

static void check_values(fx_check *c, const char *key, fx_node *node, bool in_pipeline)
{
    if (node->visits++)
        return;
    if (is_secret(key, node, in_pipeline) && c->secrets.count < MAX_SECRETS) {
        c->out_of_memory |= !fx_node_append(&c->plan->arena, &c->secrets, NULL, node);
        fx_add_finding(c, FX_ERROR, FX_RULE_KEY_IN_PLAN, node->at,
                       "treat it as leaked: make a new key, and name its file with 'key_file'",
                       "a secret key is written in the plan");
    } else if (node->kind == FX_NODE_TEXT && fx_streq(key, "template")) {
        check_template(c, node);
    } else if (!in_pipeline) { /* fx's own classes convert text. */
        fx_check_float_as_text(c, node, FX_KEY_ANY);
    }
    for (const fx_entry *entry = node->entries; entry && entry < node->entries + node->count;
         entry++)
        check_values(c, entry->key ? entry->key->text : key, entry->value, in_pipeline);
}

void fx_check_form_and_values(fx_check *c)
{
    const fx_node *root = c->plan->root;
    fx_check_form(c, c->plan->source, &c->plan->yaml);
    for (size_t i = 0; i < root->count; i++) {
        const char *name = root->entries[i].key->text;
        const char *template = fx_node_text(fx_node_get(root->entries[i].value, "template"));
        check_values(c, name, root->entries[i].value,
                     fx_streq(name, FX_PIPELINE_SECTION) &&
                         !(template && fx_stage_is_custom(template)));
    }
}
