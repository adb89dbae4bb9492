/* Rules for a class or a task's function that the workspace's Python plainly lacks. This is no
 * parser: a name that occurs anywhere in the code is taken to be defined. */
#include <ctype.h>

#include "plans/check/check.h"

/* Each task costs a pass over a file, so the checks stop here, far beyond any real plan. */
enum { MOST_TASKS = 100 };

static const char class_sections[] = "aggregator collaborator assigner task_runner data_loader "
                                     "compression_pipeline straggler_handling_policy "
                                     "federated_flow";
/* With any of these, code can make names that it never spells out. */
static const char dynamic_words[] = "globals locals vars exec eval setattr modules __dict__ "
                                    "__getattr__ __getattribute__ __setattr__ __new__ __class__ "
                                    "__bases__ TASK_REGISTRY";
/* OpenFL's runners, and every method of theirs that can serve as a task. */
static const char stock_runners[] = "TaskRunner PyTorchTaskRunner KerasTaskRunner "
                                    "TensorFlowTaskRunner GaNDLFTaskRunner XGBoostTaskRunner";
static const char *const stock_functions[] = {"train_task", "validate_task", "train", "validate",
                                              "train_batches"};

static size_t string_length(const char *text)
{
    size_t quotes = text[1] == text[0] && text[2] == text[0] ? 3 : 1, i = quotes;
    for (; text[i] && (quotes == 3 || text[i] != '\n'); i++) {
        if (strncmp(text + i, text, quotes) == 0)
            return i + quotes;
        i += text[i] == '\\' && text[i + 1];
    }
    return i;
}

/* A template's module, with spaces in the place of comments and strings; or NULL. */
static const char *read_code(fx_check *c, const char *template, fx_arena *arena)
{
    const char *text = fx_read_module(c, template, arena);
    char *code = text ? fx_arena_copy(arena, text, strlen(text)) : NULL;
    c->out_of_memory |= text && !code;
    for (char *at = code; at && (at = strpbrk(at, "#'\""));)
        memset(at, ' ', *at == '#' ? strcspn(at, "\n") : string_length(at));
    return code;
}

typedef struct {
    const char *start, *end;
    fx_label name, previous;
} word;

static bool is_letter(char letter)
{
    return isalnum((unsigned char)letter) || letter == '_' || (unsigned char)letter > 127;
}

/* Start with `end` at the code. */
static bool next_word(word *w)
{
    for (w->start = w->end; *w->start && !is_letter(*w->start);)
        w->start++;
    for (w->end = w->start; is_letter(*w->end);)
        w->end++;
    size_t length = FX_MIN((size_t)(w->end - w->start), sizeof w->name.text - 1);
    w->previous = w->name;
    memcpy(w->name.text, w->start, length);
    w->name.text[length] = '\0';
    return length > 0;
}

static char letter_after(const word *w)
{
    return w->end[strspn(w->end, " \t\n\\")];
}

static bool is_dynamic(const word *w, const char *code)
{
    if (fx_streq(w->name.text, "import"))
        return letter_after(w) == '*';
    if (fx_streq(w->name.text, "eval") && w->start > code && w->start[-1] == '.')
        return false; /* PyTorch's method. */
    return fx_word_in(w->name.text, dynamic_words);
}

/* True if nothing in the code could supply the name. Offers what follows `keyword` to `nearest`. */
static bool lacks(fx_check *c, const char *code, const char *keyword, fx_suggestion *nearest)
{
    if (strlen(nearest->word) >= sizeof(fx_label) - 1)
        return false;
    for (word w = {.end = code}; next_word(&w);) {
        if (fx_streq(w.name.text, nearest->word) || is_dynamic(&w, code))
            return false;
        if (!fx_streq(w.previous.text, keyword))
            continue;
        fx_suggest(nearest, w.name.text);
        if (nearest->best == w.name.text)
            nearest->best = fx_check_text(c, "%s", w.name.text);
    }
    return true;
}

static void check_class(fx_check *c, const fx_node *template)
{
    fx_arena arena = {0};
    const char *code = read_code(c, fx_node_text(template), &arena);
    fx_suggestion nearest = {.word = code ? strrchr(template->text, '.') + 1 : ""};
    if (code && lacks(c, code, "class", &nearest))
        fx_add_finding(c, FX_ERROR, FX_RULE_MISSING_SOURCE, template->at,
                       fx_check_suggest(c, &nearest, "correct the name, or define it"),
                       "'%s' cannot be imported: %s.py has no '%s'", template->text,
                       fx_module_path(c, template->text), nearest.word);
    fx_arena_release(&arena);
}

/* True if the code spells the name only in "from openfl... import" and as the base at `use`. */
static bool comes_from_openfl(const char *code, const word *use)
{
    bool from_openfl = false, imported = false;
    for (word w = {.end = code}; next_word(&w) && w.start < use->start;) {
        if (fx_streq(w.previous.text, "from"))
            from_openfl = fx_streq(w.name.text, "openfl");
        else if (w.start == code || w.start[-1] == '\n')
            from_openfl = false;
        if (!fx_streq(w.name.text, use->name.text))
            continue;
        if (!from_openfl || fx_streq(w.previous.text, "as"))
            return false;
        imported = true;
    }
    return imported;
}

typedef enum { BASE_UNKNOWN, BASE_NONE, BASE_STOCK } ancestry;

/* `name` is the word after "class". */
static ancestry read_bases(const char *code, word name)
{
    if (letter_after(&name) == ':')
        return BASE_NONE;
    word base = name;
    if (letter_after(&name) != '(' || !next_word(&base) || letter_after(&base) != ')')
        return BASE_UNKNOWN;
    return fx_word_in(base.name.text, stock_runners) && comes_from_openfl(code, &base)
               ? BASE_STOCK
               : BASE_UNKNOWN;
}

/* Unknown too if the class is decorated, or if it or `self` is handed to other code. */
static ancestry ancestry_of(const char *code, const char *class)
{
    word definition = {0};
    bool in_signature = false, in_super = false;
    for (word w = {.end = code}; next_word(&w);) {
        bool is_class = fx_streq(w.name.text, class), is_self = fx_streq(w.name.text, "self");
        if (is_class && fx_streq(w.previous.text, "class") && !definition.start)
            definition = w;
        else if (is_class ? !fx_streq(w.previous.text, "super")
                          : is_self && !in_signature && !in_super && letter_after(&w) != '.' &&
                                letter_after(&w) != '(')
            return BASE_UNKNOWN;
        in_signature = fx_streq(w.previous.text, "def");
        in_super = fx_streq(w.previous.text, "super");
    }
    if (!definition.start || code[0] == '@' || strstr(code, "\n@"))
        return BASE_UNKNOWN;
    size_t keyword = strlen("\nclass "), before = (size_t)(definition.start - code);
    bool at_top = before == keyword - 1 ||
                  (before >= keyword && fx_starts_with(definition.start - keyword, "\nclass "));
    return at_top ? read_bases(code, definition) : BASE_UNKNOWN;
}

static void check_function(fx_check *c, const fx_node *function, const char *code,
                           const char *runner, ancestry base)
{
    fx_suggestion nearest = {.word = function->text};
    for (size_t i = 0; base == BASE_STOCK && i < FX_COUNT(stock_functions); i++) {
        if (fx_streq(stock_functions[i], function->text))
            return;
        fx_suggest(&nearest, stock_functions[i]);
    }
    if (lacks(c, code, "def", &nearest))
        fx_add_finding(c, FX_ERROR, FX_RULE_MISSING_SOURCE, function->at,
                       fx_check_suggest(c, &nearest, "correct the name, or define it"),
                       "'%s' has no function '%s', so each site fails when it is given the task",
                       runner, function->text);
}

static void check_functions(fx_check *c, const fx_node *tasks)
{
    fx_arena arena = {0};
    const char *runner = fx_check_runner(c);
    const char *code = read_code(c, runner, &arena);
    ancestry base = code ? ancestry_of(code, strrchr(runner, '.') + 1) : BASE_UNKNOWN;
    for (size_t i = 0; base != BASE_UNKNOWN && i < tasks->count && i < MOST_TASKS; i++) {
        const fx_node *function = fx_node_get(tasks->entries[i].value, "function");
        if (fx_node_text(function) && fx_check_is_assigned(c, tasks->entries[i].key))
            check_function(c, function, code, runner, base);
    }
    fx_arena_release(&arena);
}

void fx_check_python(fx_check *c)
{
    const fx_node *root = c->plan->root, *tasks = fx_node_get(root, "tasks");
    if (c->mode == FX_MODE_INTERACTIVE)
        return; /* Its classes arrive as objects. */
    for (size_t i = 0; i < root->count; i++)
        if (fx_word_in(root->entries[i].key->text, class_sections))
            check_class(c, fx_node_get(root->entries[i].value, "template"));
    check_class(c,
                fx_node_get(fx_check_setting(c, "aggregator", "log_metric_callback"), "template"));
    if (c->mode != FX_MODE_TASK_RUNNER || !fx_node_is(tasks, FX_NODE_MAP))
        return;
    for (size_t i = 0; i < tasks->count && i < MOST_TASKS; i++)
        check_class(c, fx_node_find(tasks->entries[i].value, FX_AGGREGATION_ROLE ".template"));
    if (fx_check_class_of(c, "collaborator"))
        check_functions(c, tasks);
}
