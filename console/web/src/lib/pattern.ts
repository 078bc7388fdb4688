const maxBytes = 1024;
const maxLevels = 128;

/**
 * Says what is wrong with an MQTT filter, as the end of a sentence about it.
 * It agrees with the bridge and the database on testdata/patterns.json.
 */
export function checkFilter(filter: string): string | undefined {
  const levels = filter.split("/");
  if (filter === "") return "is required";
  if (new TextEncoder().encode(filter).length > maxBytes) return `is longer than ${maxBytes} bytes`;
  if (/[\p{Surrogate}\uFFFD]/u.test(filter)) return "is not valid UTF-8: save the text as UTF-8";
  if (/[\p{Control}\p{Noncharacter_Code_Point}]/u.test(filter)) return "must not hold control characters";
  if (/^\$(share|queue)\//.test(filter)) {
    return "must not start with $share/ or $queue/: Sluice shares the subscription itself, so give only the filter";
  }
  if (levels.length > maxLevels) return `has more than ${maxLevels} levels`;
  for (const [i, level] of levels.entries()) {
    if (level.includes("#") && (level !== "#" || i !== levels.length - 1)) return "may have # only as its whole last level, as in robots/#";
    if (level.includes("+") && level !== "+") return "may have + only as a whole level, as in robots/+/state";
  }
  return undefined;
}
