import js from "@eslint/js";
import globals from "globals";

export default [
  js.configs.recommended,
  {
    languageOptions: { globals: globals.browser },
    rules: {
      eqeqeq: "error",
      "max-lines": ["error", 300],
      "no-shadow": "error",
      "no-var": "error",
      "prefer-const": ["error", { destructuring: "all" }],
      // A recording's text must never be parsed as markup.
      "no-restricted-properties": [
        "error",
        ...["innerHTML", "outerHTML", "insertAdjacentHTML", "setHTMLUnsafe"].map((property) => ({ property })),
      ],
      // The page inlines the modules into one scope by dropping their imports.
      "no-restricted-syntax": ["error", "ImportDefaultSpecifier", "ImportNamespaceSpecifier"],
    },
  },
  { files: [".ci/**"], languageOptions: { globals: globals.node }, rules: { "no-restricted-syntax": "off" } },
];
