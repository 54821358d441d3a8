// A JSON Schema as a hint for the person who must type a value.

/** The members of a union, less the spelling that names a member. */
const members = (schema) => schema.anyOf.filter((one) => !one.required?.includes("$value"));
const fields = (schema) => Object.entries(schema.properties).filter(([name]) => name !== "$type");

export function shape(schema) {
  if (schema.anyOf) return members(schema).map(shape).join(" or ");
  if (schema.enum) return schema.enum.map((one) => JSON.stringify(one)).join(" or ");
  if (schema.prefixItems) return `[${schema.prefixItems.map(shape).join(", ")}]`;
  if (schema.items) return `[${shape(schema.items)}, …]`;
  if (!schema.properties) return schema.type ?? "any JSON";
  const one = ([name, inner]) => `"${name}"${schema.required.includes(name) ? "" : "?"}: ${shape(inner)}`;
  return `{${fields(schema).map(one).join(", ")}}`;
}

/** The least that fits, to be filled in. */
export function skeleton(schema) {
  if (schema.anyOf) return members(schema).some((one) => one.type === "null") ? null : skeleton(members(schema)[0]);
  if (schema.enum) return schema.enum[0];
  if (schema.prefixItems) return schema.prefixItems.map(skeleton);
  if (!schema.properties) return { string: "", integer: 0, number: 0, boolean: false, array: [], object: {} }[schema.type] ?? null;
  const needed = fields(schema).filter(([name]) => schema.required.includes(name));
  return Object.fromEntries(needed.map(([name, inner]) => [name, skeleton(inner)]));
}
