// Runs all tests in one process, so that they share one browser.
import "./navigation.js";
import "./views.js";
import "./legibility.js";
