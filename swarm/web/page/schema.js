// A JSON Schema as a hint for the person who must type a value.

const BLANK = { string: "", integer: 0, number: 0, boolean: false, array: [], object: {} };

const fields = (schema) => Object.entries(schema.properties).filter(([name]) => name !== "$type");

export function shape(schema) {
  if (schema.anyOf) return schema.anyOf.map(shape).join(" or ");
  if (schema.enum) return schema.enum.map((one) => JSON.stringify(one)).join(" or ");
  if (schema.prefixItems) return `[${schema.prefixItems.map(shape).join(", ")}]`;
  if (schema.items) return `[${shape(schema.items)}, …]`;
  if (!schema.properties) return schema.type ?? "any JSON";
  const one = ([name, inner]) => `"${name}"${schema.required.includes(name) ? "" : "?"}: ${shape(inner)}`;
  return `{${fields(schema).map(one).join(", ")}}`;
}

/** The least that fits, to be filled in. */
export function skeleton(schema) {
  if (schema.anyOf) return schema.anyOf.some((one) => one.type === "null") ? null : skeleton(schema.anyOf[0]);
  if (schema.enum) return schema.enum[0];
  if (schema.prefixItems) return schema.prefixItems.map(skeleton);
  if (!schema.properties) return BLANK[schema.type] ?? null;
  const needed = fields(schema).filter(([name]) => schema.required.includes(name));
  return Object.fromEntries(needed.map(([name, inner]) => [name, skeleton(inner)]));
}
